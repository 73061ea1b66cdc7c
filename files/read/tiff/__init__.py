"""TIFF files, with the metadata of microscopes and slide scanners."""
