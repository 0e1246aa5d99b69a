"""The gateway's metrics, as Prometheus's own tools see them."""

import subprocess

from harness import flink
from harness.prometheus import Prometheus


def test_prometheus_scrapes_traffic_health_and_jobs(gateway, clusters, tmp_path, free_slots_afterwards):
    with Prometheus(tmp_path, [gateway.admin_address]) as prometheus:
        for name, cluster in clusters.items():
            flink.run_job(gateway.cluster(name), cluster.version, "scraped")

        for name in clusters:
            assert prometheus.wait_for(f'flink_gateway_requests_total{{cluster="{name}",code="200"}} >= 2')
            assert prometheus.wait_for(f'flink_gateway_cluster_up{{cluster="{name}"}} == 1')
            assert prometheus.wait_for(f'flink_gateway_jobs{{cluster="{name}",state="RUNNING"}} == 1')
        assert prometheus.wait_for("histogram_quantile(0.99, flink_gateway_request_duration_seconds_bucket) > 0")
        assert prometheus.wait_for("process_resident_memory_bytes > 0")


def test_promtool_finds_nothing_wrong_with_the_metrics(gateway, clusters):
    for name in [*clusters, "unknown"]:
        gateway.cluster(name).get("/overview")
    metrics = gateway.admin.get("/metrics").text
    assert "flink_gateway_requests_total{" in metrics and "flink_gateway_rejections_total{" in metrics

    check = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True)

    assert check.returncode == 0, check.stdout + check.stderr
