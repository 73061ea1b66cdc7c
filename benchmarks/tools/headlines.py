"""The README's table and the chart: one benchmark of each main job, against its fastest peer."""

from matplotlib.figure import Figure

from benchmarks.tools import names
from benchmarks.tools.rounding import duration, rounded_notes, two_figures

# The work, its benchmark, and how smalti's result compares with the peer's.
HEADLINES = [
    (
        "`slic`: 400 superpixels of a photograph",
        "test_slic::test_photographs_vs_fast_slic",
        "slightly more accurate",
    ),
    (
        "`segment`: the regions of a photograph",
        "test_segment::test_photographs_vs_felzenszwalb",
        "closer to people's",
    ),
    (
        "`region_graph` of 12 megapixels",
        "test_graphs::test_region_graph_vs_bioimage_cpp[12 megapixels-1]",
        "the same",
    ),
    (
        "`region_table`: areas, boxes and centroids at 1080p",
        "test_regions::test_region_table_vs_cc3d[a picture-int32]",
        "the same",
    ),
    (
        "`segment_objects`: the nuclei of a tissue tile",
        "test_objects::test_nuclei_vs_recipe[histology]",
        "more accurate",
    ),
    (
        "`watershed` of a million voxels, from markers",
        "test_watershed::test_from_markers[EM]",
        "",
    ),
    (
        "`connected_components` of a 1080p mask",
        "test_morphology::test_mask_components_vs_cc3d[picture-faces]",
        "the same",
    ),
    (
        "`distance_transform` of a 1080p mask",
        "test_morphology::test_distances_vs_edt[picture-thick]",
        "the same",
    ),
    (
        "`agglomerate`: average linkage of 100,000 nodes",
        "test_regions::test_average_linkage[100000-bioimage-cpp]",
        "the same",
    ),
    (
        "`polygons` of 17 megapixels of superpixels",
        "test_polygons::test_polygons_vs_rasterio[superpixels-0]",
        "",
    ),
]
# Whole jobs on two cores, which are given by their first note.
WHOLE_JOBS = [
    ("`smalti segment` of 10,000 JPEG files", "test_collections::test_segment_10000_files"),
    ("`smalti segment` of a GeoTIFF of 50,000×50,000", "test_scaling::test_mosaic_in_tiles[50000]"),
    ("`nerf.fit` of Lego at 800×800, for 120 s", "test_nerf::test_lego_800"),
]


def _measured(rows, found):
    """The rows that the run has, each with its title on the benchmarks' page and its result."""
    for work, test, *more in rows:
        file, name = test.split("::")
        title = names.title(file, name)
        if result := found.get((names.section(file), title)):
            yield work, title, result, *more
        else:
            print(f"The run lacks {test}, so the README leaves it out.")


def _peer(title):
    return title.rpartition(" vs ")[2]


def readme_lines(found):
    yield "| Work, on one thread | Time | Fastest peer | Speed-up | Result |\n|---|---|---|---|---|"
    for work, title, result, quality in _measured(HEADLINES, found):
        seconds = result["seconds"] / result["inputs"]
        ratio = two_figures(result["ratio"])
        yield f"| {work} | {duration(seconds)} | {_peer(title)} | {ratio}× | {quality} |"
    yield "\n| Whole job, on two cores | Result |\n|---|---|"
    for work, _, result in _measured(WHOLE_JOBS, found):
        yield f"| {work} | {rounded_notes(result['notes'][:1])} |"


def draw(found, path):
    """A bar chart of the headlines' ratios."""
    rows = list(_measured(HEADLINES, found))
    works = [work.replace("`", "") for work, *_ in rows]
    ratios = [result["ratio"] for _, _, result, _ in rows]
    captions = [
        f"{two_figures(result['ratio'])}× {_peer(title)}".replace("`", "")
        for _, title, result, _ in rows
    ]
    axes = Figure((10, 1 + 0.35 * len(rows)), layout="constrained").subplots()
    bars = axes.barh(works, [ratio - 1 for ratio in ratios], left=1)
    axes.bar_label(bars, captions, padding=4)
    axes.set(xscale="log", xlim=(min([*ratios, 1]), 4 * max([*ratios, 1])))
    axes.set_xlabel("Times as fast as the fastest peer, on one thread")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path)
