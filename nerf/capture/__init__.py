"""From photographs or a video to a posed scene, by structure from motion."""
