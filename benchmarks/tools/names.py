"""What the tables and the chart call each benchmark."""

import re

SECTIONS = {
    "test_slic": "Superpixels",
    "test_graphs": "Graphs",
    "test_regions": "Merging and measuring",
    "test_morphology": "Components and distances",
    "test_multicut": "Multicut",
    "test_objects": "Objects",
    "test_watershed": "The watershed",
    "test_polygons": "Polygons",
    "test_drawing": "Painting and drawing",
    "test_growth": "Growth on hard graphs",
    "test_segment": "Segmentation",
    "test_startup": "Starting",
    "test_plugin": "The napari plugin",
    "test_selection": "Selection",
    "test_cosegment": "Co-segmentation",
    "test_matting": "Cutouts",
    "test_collections": "Collections",
    "test_scaling": "Large images and threads",
    "test_nerf": "Radiance fields",
    "test_primitives": "NeRF primitives",
    "test_capture": "From photographs to a mesh",
    "test_floors": "Against the hardware's limits",
    "test_devices": "Devices",
}

# By file and function. The fields take the parts of the test's id.
_TITLES = {
    "test_slic": {
        "photographs_vs_fast_slic": "`slic`, 400 superpixels of a photograph, vs fast-slic",
        "refined_vs_fast_slic": "`slic` of a photograph with `refine=True`, vs fast-slic",
        "1080p_vs_fast_slic": "`slic`, 2,000 superpixels at 1080p, {} threads, vs fast-slic",
        "channels_first_vs_last": "`slic` of floats, {}, channels first vs last",
        "quality_vs_fast_slic": "Quality of `slic` and fast-slic, on BSDS500's validation set",
        "volume_vs_scikit_image": "`slic`, {}³ volume, vs scikit-image",
        "8_bands_vs_scikit_image": "`slic`, 8 bands at 1080p, vs scikit-image",
        "mask_vs_scikit_image": "`slic` with a mask, {}p, vs scikit-image",
        "mask_vs_no_mask": "`slic` at 1080p with a mask, vs no mask",
    },
    "test_graphs": {
        "region_graph_vs_higra": "`region_graph`, {}, vs Higra",
        "region_graph_vs_bioimage_cpp": "`region_graph` of labels, {}, {} threads, vs bioimage-cpp",
        "region_graph_vs_labels_alone": "`region_graph` with {}, {}, vs labels alone",
        "region_graph_vs_scikit_image": "`region_graph`, photographs, vs scikit-image",
        "160_nodes_vs_dense_eigh": "`laplacian_basis`, 30 160-node graphs, vs dense `eigh` ({})",
        "supervoxel_basis_vs_eigsh": "`laplacian_basis`, {} supervoxels, vs `eigsh`",
        "normalized_cut_vs_scikit_image": "`normalized_cut`, 400 nodes, vs scikit-image",
        "unions_vs_scipy": "`DisjointSet`, 2 million unions, vs SciPy",
        "unions_vs_bioimage_cpp": "`DisjointSet`, 2 million unions, vs bioimage-cpp",
    },
    "test_regions": {
        "neurons_vs_bioimage_cpp": "Neurons from a watershed and a boundary map, vs bioimage-cpp",
        "average_linkage": "`agglomerate`, average linkage, {} nodes, vs {}",
        "region_table_vs_scikit_image": "`region_table`, {}, vs `regionprops_table`",
        "region_table_vs_cc3d": "`region_table`, area, box and centroid of {}, {}, vs cc3d",
        "mean_pooling_vs_index_add": (
            "Mean pooling of 64×512×512 features and its gradient, {}, vs `index_add`"
        ),
    },
    "test_morphology": {
        "mask_components_vs_cc3d": "`connected_components` of a mask, {}, by {}, vs cc3d",
        "label_components_vs_cc3d": "`connected_components` of labels, {}, by {}, vs cc3d",
        "distances_vs_edt": "`distance_transform`, {}, {} objects, vs edt",
        "relabel_vs_fastremap": "`relabel`, {}, {} bits, {} ids, vs fastremap",
    },
    "test_objects": {
        "nuclei_vs_recipe": "`segment_objects`, a picture of {} nuclei, vs a SciPy recipe"
    },
    "test_multicut": {
        "multicut_vs_bioimage_cpp": "`multicut`, 100,000 nodes from {}, vs bioimage-cpp",
    },
    "test_watershed": {
        "from_minima": "`watershed` from minima, {}, vs bioimage-cpp",
        "from_markers": "`watershed` from markers, {}, vs bioimage-cpp",
        "neurons_from_the_map": "Neurons from a boundary map alone, vs bioimage-cpp",
    },
    "test_polygons": {
        "polygons_vs_rasterio": "`polygons`, 17 megapixels of {}, tolerance {}, vs rasterio",
    },
    "test_drawing": {
        "paint_vs_take": "`paint` of 8-bit colors, {}, vs NumPy's `take`",
        "png_vs_opencv": "`write_picture` of {}, vs OpenCV",
        "command_with_drawings": "`smalti segment --draw` of 17 megapixels, vs without",
    },
    "test_growth": {
        "laplacian_basis_growth": "`laplacian_basis`, on {}",
        "objects_on_a_background_growth": "`hierarchy` of objects on a background, {} weight",
        "agglomerate_growth": "`agglomerate`, {} linkage, {}",
        "multicut_growth": "`multicut`, {}",
    },
    "test_selection": {
        "a_further_click": "`foreground`, a further click: {}, {}",
        "the_first_click": "`foreground`, the first click on a photograph: {}",
    },
    "test_segment": {
        "photographs_vs_felzenszwalb": "`segment`, a photograph, vs `felzenszwalb`",
        "dinov2_vs_its_forward_pass": "DINOv2 `segment` vs its forward pass alone",
        "1080p_vs_felzenszwalb": "`segment`, 1080p, vs `felzenszwalb`",
        "ward_vs_slic": "`segment` with Ward, 12 megapixels, vs `slic` into 12,000",
        "50_megapixels": "`segment`, 50 megapixels, superpixels: {}",
    },
    "test_startup": {
        "new_process": "A {} on one photograph, in a new process",
        "install_from_a_git_url": "`pip install` from a git URL, on two cores",
    },
    "test_plugin": {
        "scale_slider_on_4_megapixels": "The scale slider, 4 megapixels, {} weight, after {}",
    },
    "test_cosegment": {
        "160_nodes_vs_eigsh": "`laplacian_basis`, 160 nodes, vs `eigsh`",
        "large_graph_vs_shift_invert": "`laplacian_basis`, {} nodes, vs shift-invert `eigsh`",
        "maps_vs_cvxpy": "`functional_maps`, one pair of images, vs CVXPY",
        "classic_vs_scikit_image_s_first_steps": (
            "Classic `cosegment`, 30 images, vs scikit-image's superpixels and graphs"
        ),
        "dinov2_vs_its_forward_passes": (
            "DINOv2 `cosegment`, 30 images, vs its forward passes alone"
        ),
    },
    "test_matting": {
        "matting_vs_pymatting": "Matting, {} megapixels, vs pymatting ({})",
        "studio_cutouts": "Studio cutouts, backdrop: {}",
    },
    "test_collections": {
        "32x32_graphs_vs_fast_slic_and_higra": (
            "`process_batch`, 1,000 images of 32×32, {} nodes each, vs fast-slic and Higra"
        ),
        "2_threads_vs_1": "`process_collection`, JPEG files a second, 2 threads vs 1",
        "2_dask_workers_vs_2_threads": (
            "`process_collection`, JPEG files a second, 2 Dask workers vs 2 threads"
        ),
        "the_command_on_2_cores_vs_1": "`smalti segment` of a folder, 2 cores vs 1",
        "segment_10000_files": "Segmenting 10,000 files",
        "cosegment_10000_files": "Co-segmenting 10,000 files",
        "20_kills": "Resuming `smalti {}` after 20 kills",
    },
    "test_scaling": {
        "2_threads_vs_1": "{}, 2 threads vs 1",
        "cores_of_1_worker": "{} with `workers=1`",
        "dask_vs_memory": "{} at 12 megapixels, in Dask chunks of 2,048 vs in memory",
        "membranes_in_tiles": "`smalti segment --weight boundary` of a 1024³ Zarr store",
        "mosaic_in_tiles": "`smalti segment` of a GeoTIFF of {} pixels a side",
        "memory_at_4_times_the_pixels_of_noise": "Memory in tiles, at 4× the pixels of {} noise",
        "memory_at_10_times_the_pixels": "Memory of `smalti segment` in tiles, at 10× the pixels",
    },
    "test_nerf": {
        "fit": "`fit`, {}, in the time of {} steps",
        "fit_generated": "`fit`, a generated scene, {}",
        "render_vs_tiny": "Rendering a view of the voxel grid, vs Tiny NeRF",
        "depth_of_castle": "Depth at held-out points of castle, fitted {}",
        "depth_of_generated": "Depth of a generated scene's pixels, {}-facing",
        "varied_exposure": "`fit`, fox, with exposures that vary by ±0.5 stop",
        "lego_800": "`fit`, Lego at 800×800, in 120 s",
        "2_threads_vs_1": "`fit`, fox, 2 threads vs 1",
        "first_fit": "First `fit`",
        "memory_for_100_views_of_800": "Memory for 100 views of 800×800",
    },
    "test_primitives": {
        "primitives_vs_eager": "Primitives {}, {}, vs eager torch",
        "quadrature_vs_nerfacc": "`quadrature`, {} rays, vs nerfacc",
        "triplane_with_the_grid": "The triplane example, with an occupancy grid vs without",
    },
    "test_capture": {
        "mesh_accuracy": "`extract_mesh`, a generated scene",
        "find_cameras": "`find_cameras`, {}",
    },
    "test_floors": {
        "slic": "`slic`, a photograph",
        "region_graph": "`region_graph`, a photograph",
        "segment": "`segment`, a photograph",
        "classic_cosegment": "Classic `cosegment`, for each image",
        "nerf_fit": "`nerf.fit`, 500 steps on Lego",
    },
    "test_devices": {
        "stage": "{0}, {1}, stage: {2}",
        "whole_call": "{0}, {2}, a batch through `{1}`",
        "one_photograph": "{}, one photograph through `{}`",
        "transfer": "{0}, {2}, transfer: {1}",
        "bases_of_small_graphs": "{}, bases of 160-node graphs",
        "basis_of_20_000_nodes": "{}, basis of 20,000 nodes",
        "functional_maps": "{}, functional maps",
        "one_frame": "{}, one 1080p frame through `slic`",
        "bases_vs_cupy": "{}, bases of 160-node graphs, vs CuPy's {}",
        "volume": "{}, a 256³ volume through `segment`, by {}",
        "pooling_and_its_gradient": "{}, mean pooling of 64 channels and its gradient",
        "threads": "{0}, {1}, {2} threads",
        "fit_at_800": "{}, `fit` at 800×800",
        "view_at_800": "{}, a view of 800×800",
    },
}
_SPELLINGS = {
    r"\b1 (thread|step|megapixel)s\b": r"1 \1",
    r"\b1000000\b": "1,000,000",
    r"\b(\d+)000(?= \w)": r"\1,000",
    r"(?<=\d)x(?=\d)": "×",
    r"\bcpu\b": "CPU",
    r"\bcuda\b": "GPU",
    r"\blego_100\b": "Lego at 100×100",
    r"\bscikit image\b": "scikit-image",
    r"\bbioimage cpp\b": "bioimage-cpp",
    r"\bhigra\b": "Higra",
    r"\bscipy\b": "SciPy",
    r", photographs,": ", a photograph,",
    r", picture,": ", 1080p,",
    r", volume,": ", a million voxels,",
    r"\bEM\b": "electron microscopy",
    r"\(cf\)": "(closed form)",
    r"\(sm\)": "(shared sampling)",
    r"\bu2os\b": "U2OS",
    r"\bnih3t3\b": "NIH3T3",
    r"`smalti coseg`": "`smalti cosegment`",
}


def section(file):
    """The heading for the benchmarks of a file such as `test_slic`."""
    return SECTIONS.get(file, file.removeprefix("test_").replace("_", " ").capitalize())


def title(file, test):
    """A row's name, in Markdown. A test that has no title above gets its own words."""
    function, _, parameters = test.removeprefix("test_").removesuffix("]").partition("[")
    parameters = parameters.encode().decode("unicode_escape")  # pytest escapes all but ASCII
    if template := _TITLES.get(file, {}).get(function):
        text = template.format(*parameters.split("-", template.count("{") - 1))
    else:
        text = ", ".join(filter(None, [function.replace("_", " ").capitalize(), parameters]))
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return text
