"""Each view is a module here with `build(trace, page) -> Report | None`, drawn by its namesake in extensions/src."""

# Module name and tab title, in the order of the tabs.
VIEWS = {
    "dispatch": "Dispatch",
    "table": "Dispatch table",
    "batching": "Batching",
    "guards": "Guards",
    "profile": "Profile",
    "device": "Device",
    "diff": "Diff",
    "nans": "NaNs",
    "layers": "Layers",
    "memory": "Memory",
    "values": "Values",
    "compare": "Compare",
}
