"""Volume rendering for a field of one's own: the quadrature, and marching an occupancy grid."""
