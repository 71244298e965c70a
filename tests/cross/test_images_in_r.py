import tomllib
from pathlib import Path

import numpy as np

import twinset as ts
from pictures import by_class


def test_r_gets_the_same_pixels_and_resumes_pythons_state(rscript, tmp_path):
    folder = by_class(tmp_path / "photos")
    crops = ts.read(folder).prepare_images(size=8, crop="random_resized", flip=0.5)
    loader = ts.DataLoader(crops, 4, shuffle=True, seed=7, output="numpy")
    batches = iter(loader)
    first = next(batches)["image"]
    loader.save_state(tmp_path / "state.json")
    rest = np.concatenate([batch["image"] for batch in batches])
    whole, resumed, packages = rscript(
        """
        crops <- read_dataset(arguments[[1]]) |>
          dataset_prepare_images(size = 8, crop = "random_resized", flip = 0.5)
        make <- function(...) dataloader(crops, 12, shuffle = TRUE, output = "array", ...)
        loaders <- list(make(seed = 7), make()$load_state(arguments[[2]]))
        c(lapply(loaders, \\(x) coro::collect(x)[[1]]$image), list(twinset:::image_packages()))
        """,
        folder,
        tmp_path / "state.json",
    )
    assert np.array_equal(whole, np.concatenate([first, rest]))
    assert np.array_equal(resumed, rest)
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert set(packages) <= {x.split(";")[0] for x in project["optional-dependencies"]["images"]}
