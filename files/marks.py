"""The marks by which smalti knows its own files."""

SOFTWARE = "smalti"
FORMAT_KEY = "smalti_format"
IMAGE_TYPE_KEY = "smalti_image_type"
LABELS_KEY = "smalti_labels"
LABELS_VERSIONS = 1, 2  # of labels that count from 0, and from 1
SIDECAR_SUFFIX = ".aux.xml"
HEAD = 4096  # every format keeps its stamp within so many bytes, so one small read finds it
