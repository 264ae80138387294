"""Sending the planted images and their labels to a server."""


def classify_all(servers, examples, prefix=""):
    """The servers take turns. Returns the feedback for every image."""
    items = [{"id": f"{prefix}{row}", "label": each.label} for row, each in enumerate(examples)]
    for row, (item, example) in enumerate(zip(items, examples, strict=True)):
        fields = {"id": item["id"], "attribute": example.attribute}
        client = servers[row % len(servers)].client
        client.post("/v1/classify", params=fields, content=example.image.read_bytes()).raise_for_status()
    return items


def send_labels(server, items):
    return {outcome["status"] for outcome in server.client.post("/v1/feedback", json=items).raise_for_status().json()}
