"""
A graph network on superpixels
==============================

`smalti.process_batch` turns a whole mini-batch of images into superpixel graphs in one call. That
is fast enough to do while training, so there is no data set to prepare first. This example trains
a PyTorch Geometric network to tell which photograph a small tile came from. It needs the ``graphs``
extra.
"""

import matplotlib.pyplot as plt
import numpy as np
import skimage.data
import torch
from torch_geometric.nn import GraphSAGE, global_mean_pool

import smalti

torch.manual_seed(0)
names = ["astronaut", "coffee", "rocket", "immunohistochemistry"]
samples = []
for target, name in enumerate(names):
    photo = getattr(skimage.data, name)()
    for top in range(0, 384, 32):
        samples += [(photo[top : top + 32, x : x + 32], target) for x in range(0, 512, 32)]

# %%
# From images to graphs
# ---------------------
# The loader calls this function on each list of (image, class) pairs. Each superpixel becomes a
# node, whose features are its mean color and its position. For a large data set, give the loader
# ``num_workers``, and the graphs are built while the network trains.


def to_graphs(pairs):
    images, targets = zip(*pairs, strict=True)
    graphs = smalti.process_batch(np.stack(images), n_segments=36).to_pyg()
    graphs.x = torch.cat([graphs.x / 64 - 2, graphs.pos / 32], dim=1)
    graphs.y = torch.tensor(targets)
    return graphs


train, test = (
    torch.utils.data.DataLoader(part, batch_size=32, shuffle=True, collate_fn=to_graphs)
    for part in torch.utils.data.random_split(samples, [0.8, 0.2])
)

# %%
# Train
# -----

model = GraphSAGE(5, 32, num_layers=3, out_channels=len(names))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def predict(graphs):
    return global_mean_pool(model(graphs.x, graphs.edge_index), graphs.batch)


accuracies = []
for _ in range(10):
    for graphs in train:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(predict(graphs), graphs.y).backward()
        optimizer.step()
    with torch.no_grad():
        is_right = torch.cat([predict(graphs).argmax(dim=1) == graphs.y for graphs in test])
    accuracies.append(is_right.float().mean().item())
print(f"{accuracies[-1]:.0%} of the held-out tiles are classified correctly")

# %%
# The figure shows a tile of each class with the graph that the network sees.

figure, axes = plt.subplot_mosaic("0123;aaaa", figsize=(10, 6), layout="constrained")
for target, index in enumerate([54, 38, 170, 88]):
    tile = samples[192 * target + index][0]
    graph = smalti.region_graph(smalti.slic(tile, 36), tile)
    rows, columns = graph.centroid.T
    axis = axes[str(target)]
    axis.imshow(tile)
    axis.plot(columns[graph.edges.T], rows[graph.edges.T], color="white", linewidth=1)
    axis.scatter(columns, rows, c=graph.mean / 255, edgecolors="white", s=70, zorder=3)
    axis.set_title(names[target])
    axis.set_axis_off()
axes["a"].plot(range(1, 11), accuracies, marker="o")
axes["a"].set(xlabel="Epoch", ylabel="Held-out accuracy")
plt.show()

# %%
# :doc:`../networks` also shows how to pool a convolutional network's features over superpixels.

# sphinx_gallery_start_ignore
assert accuracies[-1] > 0.8
# sphinx_gallery_end_ignore
