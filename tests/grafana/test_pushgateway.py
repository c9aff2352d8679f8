from pathlib import Path

import yaml

from support.prometheus import Prometheus, Pushgateway
from tapewatch import exporters
from tapewatch.monitoring import CollectionRegistry, TrainingMonitor

CONFIG = yaml.safe_load((Path(__file__).parents[2] / "grafana/prometheus.yml").read_text())


def test_the_shipped_job_keeps_pushed_ranks_apart(tmp_path):
    (job,) = (job for job in CONFIG["scrape_configs"] if job["job_name"] == "pushgateway")
    options = {key: value for key, value in job.items() if key != "static_configs"}
    with Pushgateway(tmp_path) as gateway:
        for rank in (0, 1):
            TrainingMonitor(registry=(registry := CollectionRegistry())).record_loss(rank)
            resource = {"service.instance.id": f"process-{rank}", "rank": rank}
            exporters.push_gateway(gateway.url, registry=registry, resource=resource).close()
        with Prometheus(tmp_path, [gateway.url.removeprefix("http://")], **options) as prometheus:
            losses = "tapewatch_train_loss * on (job, instance) group_left (rank) target_info"
            found = prometheus.wait_for(losses, timeout=120)
    assert {(labels["job"], labels["instance"], labels["rank"], loss) for labels, loss in found} == {
        ("tapewatch", "process-0", "0", 0),
        ("tapewatch", "process-1", "1", 1),
    }
