"""The classic experiments on functional maps between photographs; see docs/functional-maps.md.

    python examples/functional_maps.py COWS DOGS FLOWERS -o figures

Each folder holds `images/`. The first also holds `masks/`, used only to rank the results.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.svm import SVC

import smalti
from smalti import coseg, metrics


def image_paths(folder):
    """The sorted files in a class's `images/`."""
    paths = sorted(path for path in (folder / "images").glob("[!.]*") if path.is_file())
    if len(paths) < 5:
        raise SystemExit(f"{folder / 'images'} must hold at least 5 images")
    return paths


def classify(train, test):
    """Train a dictionary and a linear SVM on (image, class) pairs; print their test confusion."""
    dictionary = coseg.Dictionary.train([image for image, _ in train])
    svm = make_pipeline(Normalizer(), SVC(kernel="linear", C=10))
    svm.fit([dictionary.encode(image) for image, _ in train], [kind for _, kind in train])
    guesses = svm.predict([dictionary.encode(image) for image, _ in test])
    print(confusion_matrix([kind for _, kind in test], guesses))
    return dictionary


def plot_errors(bases, features, path):
    """Plot the features' reconstruction error against the size of the basis."""

    def error(vectors, rows):
        return np.linalg.norm(vectors @ (vectors.T @ rows) - rows) / np.linalg.norm(rows)

    pairs = list(zip(bases, features, strict=True))
    errors = [
        np.mean([error(basis.vectors[:, :k], rows) for basis, rows in pairs]) for k in range(1, 65)
    ]
    print(f"Mean reconstruction error with 32 eigenvectors: {errors[31]:.3f}")
    figure = Figure(figsize=(6, 4), layout="constrained")
    axis = figure.subplots()
    axis.plot(range(1, 65), errors)
    axis.set(xlabel="Eigenvectors", ylabel="Mean relative error", ylim=(0, None))
    figure.savefig(path)


def plot_maps(networks, path):
    """Plot two maps of each network, and print how nearly diagonal its maps are."""
    figure = Figure(figsize=(8, 7), layout="constrained")
    for column, (mu, network) in zip(figure.subplots(2, 2).T, networks.items(), strict=True):
        energy = np.square(network.maps).sum(axis=0)
        share = np.triu(np.tril(energy, 3), -3).sum() / energy.sum()
        print(f"With mu = {mu}, {share:.0%} of the maps' energy is within 3 of the diagonal")
        for axis, edge in zip(column, (0, -1), strict=True):
            figure.colorbar(axis.imshow(network.maps[edge], cmap="RdBu_r", vmin=-1, vmax=1))
            axis.set_title("Image {} to {}, μ = {}".format(*network.edges[edge], mu))
    figure.savefig(path)


def best_jaccard(function, mask):
    """The Jaccard index at the best sign and threshold. It ranks images, and scores no method."""
    cuts = np.quantile(function, np.linspace(0.05, 0.95, 19))
    return max(
        metrics.jaccard(side, mask) for cut in cuts for side in (function > cut, function < cut)
    )


def plot_cases(images, functions, masks, path):
    """Plot the latent functions on the four best images and on the worst."""
    order = np.argsort([-best_jaccard(*pair) for pair in zip(functions["W"], masks, strict=True)])
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    titles = ["Best", "Second", "Third", "Fourth", "Failure"]
    for column, title, case in zip(
        figure.subplots(3, 5).T, titles, [*order[:4], order[-1]], strict=True
    ):
        column[0].imshow(images[case])
        column[0].set_title(title)
        for axis, (name, painted) in zip(column[1:], functions.items(), strict=True):
            axis.imshow(painted[case], cmap="magma")
            axis.set_title(f"From {name}")
        for axis in column:
            axis.axis("off")
    figure.savefig(path)


def plot_all(images, painted, name, path):
    """Plot every image above its latent function."""
    columns = min(len(images), 8)
    rows = -(-len(images) // columns)
    figure = Figure(figsize=(2 * columns, 3 * rows), layout="constrained")
    figure.suptitle(f"The latent function of every image, from {name}")
    axes = figure.subplots(2 * rows, columns, squeeze=False)
    for axis in axes.flat:
        axis.axis("off")
    for number, (image, function) in enumerate(zip(images, painted, strict=True)):
        row, column = divmod(number, columns)
        axes[2 * row, column].imshow(image)
        axes[2 * row, column].set_title(f"Image {number}", fontsize="small")
        axes[2 * row + 1, column].imshow(function, cmap="magma")
    figure.savefig(path)


def main(
    cows: Path,
    dogs: Path,
    flowers: Path,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("figures"),
):
    """Run the experiments, print their results, and save their figures."""
    classes = [
        [smalti.read_image(path).pixels for path in image_paths(folder)]
        for folder in (cows, dogs, flowers)
    ]
    images = classes[0]
    masks = [
        smalti.read_image(cows / "masks" / f"{path.stem}.png").pixels[..., 0]
        for path in image_paths(cows)
    ]
    output.mkdir(parents=True, exist_ok=True)

    labels = [smalti.slic(image, 160) for image in images]
    bases = smalti.laplacian_basis([smalti.region_graph(one) for one in labels], k=64)
    values = np.array([basis.values for basis in bases])
    multiplicities = np.unique((values < 1e-10).sum(axis=1)).tolist()
    print(f"Smallest eigenvalue: at most {values[:, 0].max():.0e}; multiplicities {multiplicities}")

    labeled = [(image, kind) for kind, members in enumerate(classes) for image in members]
    kinds = [kind for _, kind in labeled]
    print("Confusion on the held-out 30% (true class by row):")
    classify(*train_test_split(labeled, test_size=0.3, stratify=kinds, random_state=0))
    print("Retrained on all the images, and tested on the same:")
    dictionary = classify(labeled, labeled)

    features = [
        coseg.superpixel_features(*pair, dictionary, encoding="box")
        for pair in zip(images, labels, strict=True)
    ]
    plot_errors(bases, features, output / "reconstruction.png")

    bases = [smalti.Basis(basis.values[:32], basis.vectors[:, :32]) for basis in bases]
    coefficients = [basis.project(rows) for basis, rows in zip(bases, features, strict=True)]
    edges = coseg.neighbor_graph([coseg.gist(image) for image in images], 5)
    networks = {
        mu: coseg.functional_maps(coefficients, values[:, :32], edges, mu=mu) for mu in (20, 0)
    }
    plot_maps(networks, output / "maps.png")

    latent = {
        "W": networks[20].latent_functions(1)[1][..., 0],
        "Z": networks[20].latent_functions(2, smoothness=0.1)[1][..., 1],
    }
    functions = {
        name: [
            smalti.paint(one, basis.reconstruct(row))
            for one, basis, row in zip(labels, bases, rows, strict=True)
        ]
        for name, rows in latent.items()
    }
    plot_cases(images, functions, masks, output / "latent.png")
    for name, painted in functions.items():
        plot_all(images, painted, name, output / f"latent-{name}-all.png")
    print(f"The figures are in {output}")


if __name__ == "__main__":
    typer.run(main)
