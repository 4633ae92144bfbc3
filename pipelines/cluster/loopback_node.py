"""`ray start` for a node that stays on loopback.

Ray swaps 127.0.0.1 for the machine's routable address, and its one switch against that also forbids worker nodes.
"""

if __name__ == "__main__":
    from ray._private import ray_constants, services
    from ray.scripts.scripts import start

    ray_constants.ENABLE_RAY_CLUSTER = True
    services.resolve_ip_for_localhost = lambda host: host
    start()
