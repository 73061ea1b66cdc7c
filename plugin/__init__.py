"""The napari plugin. Only `widget` needs Qt, and `napari.yaml` lists what napari calls."""
