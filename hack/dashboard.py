"""Generates the chart's Grafana dashboard."""

from typing import Any

SELECTOR = '{namespace=~"$namespace", runner=~"$runner"}'


def _quantiles(histogram: str) -> dict[str, str]:
    rate = f"sum by (le) (rate({histogram}_bucket{SELECTOR}[$__rate_interval]))"
    return {
        name: f"histogram_quantile({share}, {rate})" for name, share in (("median", 0.5), ("95th percentile", 0.95))
    }


# This maps each panel's title to its unit and to its queries by legend.
PANELS = {
    "Jobs ended per minute": (
        "short",
        {"{{phase}}": f"60 * sum by (phase) (rate(troupe_jobs_finished_total{SELECTOR}[$__rate_interval]))"},
    ),
    "Unfinished Jobs": (
        "short",
        {"{{phase}}": f'sum by (phase) (troupe_jobs{SELECTOR[:-1]}, phase=~"Pending|Queued|Running"}})'},
    ),
    "Longest wait for a slot": ("s", {"{{runner}}": f"max by (runner) (troupe_job_longest_wait_seconds{SELECTOR})"}),
    "Time in the queue": ("s", _quantiles("troupe_job_queue_seconds")),
    "Job duration": ("s", _quantiles("troupe_job_duration_seconds")),
    "Slots": ("short", {"{{runner}} {{state}}": f"sum by (runner, state) (troupe_runner_slots{SELECTOR})"}),
    "Replicas": (
        "short",
        {"{{runner}}": f"sum by (runner) (troupe_runner_replicas{SELECTOR})", "draining": "sum(troupe_rte_draining)"},
    ),
    "Offers per minute": (
        "short",
        {"{{result}}": f"60 * sum by (result) (rate(troupe_offers_total{SELECTOR}[$__rate_interval]))"},
    ),
    "Held Jobs": (
        "short",
        {"{{reason}} {{window}}": 'sum by (reason, window) (troupe_jobs_held{namespace=~"$namespace"})'},
    ),
    "Database size": ("bytes", {"used": "max(troupe_ledger_bytes)", "limit": "max(troupe_ledger_limit_bytes)"}),
    "Output waiting in spools": ("bytes", {"spooled": "sum(troupe_rte_spool_bytes)"}),
}
SOURCE = {"type": "prometheus", "uid": "${datasource}"}


def dashboard() -> dict[str, Any]:
    panels = [
        {
            "id": place + 1,
            "type": "timeseries",
            "title": title,
            "datasource": SOURCE,
            "gridPos": {"x": place % 3 * 8, "y": place // 3 * 8, "w": 8, "h": 8},
            "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
            "targets": [
                {"refId": "AB"[number], "expr": query, "legendFormat": legend}
                for number, (legend, query) in enumerate(queries.items())
            ],
        }
        for place, (title, (unit, queries)) in enumerate(PANELS.items())
    ]
    choice = {"type": "query", "datasource": SOURCE, "includeAll": True, "allValue": ".*", "multi": True, "refresh": 2}
    variables = [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        *(
            {"name": label, "query": f"label_values(troupe_jobs, {label})"} | choice
            for label in ("namespace", "runner")
        ),
    ]
    shown = {"time": {"from": "now-6h", "to": "now"}, "refresh": "30s", "templating": {"list": variables}}
    return {"uid": "troupe", "title": "Troupe", "schemaVersion": 39, **shown, "panels": panels}
