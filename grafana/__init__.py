"""Dashboards and alert rules, declared in terms of the metric catalogue.

`tapewatch dashboards` writes their files for users, and `python -m tapewatch.grafana` those that ship here.
"""
