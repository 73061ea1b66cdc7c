name: smalti
display_name: smalti
contributions:
  commands:
    - id: smalti.read
      title: Open images, labels and output folders
      python_name: smalti.plugin.reader:get_reader
    - id: smalti.write
      title: Save labels for smalti
      python_name: smalti.plugin.writer:write_layer
    - id: smalti.widget
      title: Segment and correct
      python_name: smalti.plugin.widget:SegmentWidget
  readers:
    - command: smalti.read
      filename_patterns: ["*.tif", "*.tiff", "*.zarr"]
      accepts_directories: true
  writers:
    - command: smalti.write
      display_name: smalti labels
      layer_types: [labels]
      filename_extensions: [.tif, .tiff]
  widgets:
    - command: smalti.widget
      display_name: Segment and correct
