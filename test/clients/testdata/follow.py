"""Lists and then watches the ConfigMaps of a namespace: follow.py KUBECONFIG NAMESPACE"""

import sys

from kubernetes import client, config, watch

kubeconfig, namespace = sys.argv[1:]
config.load_kube_config(kubeconfig)
api = client.CoreV1Api()

listed, _, headers = api.list_namespaced_config_map_with_http_info(namespace, resource_version="0")
print("listed", *(item.metadata.name for item in listed.items), "from", headers["X-Watchproxy-Source"])

for event in watch.Watch().stream(api.list_namespaced_config_map, namespace):
    print(event["type"], event["object"].metadata.name, event["object"].data["value"])
