"""The record of a run: a bounded history that is written as the run goes."""
