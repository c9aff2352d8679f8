"""Dashboards and alert rules, declared in terms of the metric catalogue.

`python -m tapewatch.grafana` writes their files. Only that needs the `grafana` extra.
"""
