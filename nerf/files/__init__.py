"""The files of radiance fields: views and their masks, videos, and meshes."""
