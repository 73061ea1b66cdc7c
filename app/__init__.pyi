from .graphseg.disjoint_set import DisjointSet as DisjointSet
from .graphseg.graph import RegionGraph as RegionGraph
from .graphseg.graph import region_graph as region_graph
from .graphseg.regions import paint as paint
from .graphseg.regions import reduce_regions as reduce_regions
from .graphseg.regions import relabel as relabel
from .graphseg.superpixels import slic as slic
