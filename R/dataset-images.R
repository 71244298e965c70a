#' Decode, crop, resize, flip and normalise images
#'
#' Turns a field of encoded images, paths or pixel arrays into batches of
#' N x C x H x W, on threads. It reads JPEG, PNG, WebP, BMP, TIFF, GIF and PNM,
#' and applies a photo's EXIF orientation.
#'
#' In a loader, a row's random choices follow from the seed, the epoch and its
#' position, and are the same in Python.
#'
#' It needs the Python packages pillow, simplejpeg and cykooz.resizer, which
#' reticulate installs at first need if it manages the environment.
#'
#' @param dataset A dataset, such as [read_dataset()] gives for a folder of
#'   images.
#' @param field The field to replace, by name or position. `NULL` means the
#'   whole item. Arrays of pixels hold integers from 0 to 255.
#' @param size The side of a square, or a height and a width. By default nothing
#'   is cropped.
#' @param crop `"center"` and `"random"` come after the short side is scaled to
#'   `resize` and padded. `"random_resized"` takes a random part of the image,
#'   as torchvision does. `NULL` stretches the whole image.
#' @param resize The short side before the crop. By default, `size`.
#' @param padding How many black pixels are added on each side before the crop.
#' @param flip The probability that an image is mirrored left to right.
#' @param mean,std One number, or one for each channel, on a scale from 0 to 1.
#'   With them the result is normalised floats, and otherwise from 0 to 255.
#' @param channels 1 for grey, 3 for RGB or 4 for RGBA.
#' @param scale,ratio For `"random_resized"`, the bounds of the part's share of
#'   the area, and of its width over its height.
#' @param folder Where relative paths start. By default, the working directory.
#' @param max_pixels A larger image is refused from its header.
#' @param threads By default, one for each processor, up to 16.
#' @return A dataset.
#' @examplesIf twinset_ready()
#' pixels <- array(0:255, c(4, 60, 80, 3))
#' crops <- tensor_dataset(image = pixels) |>
#'   dataset_prepare_images(size = 32, crop = "random_resized", flip = 0.5)
#' dim(crops[1:4]$image)
#' @export
dataset_prepare_images <- function(dataset, field = "image", size = NULL,
                                   crop = "center", resize = NULL, padding = 0,
                                   flip = 0, mean = NULL, std = NULL,
                                   channels = 3, scale = c(0.08, 1),
                                   ratio = c(3 / 4, 4 / 3), folder = NULL,
                                   max_pixels = 8e7, threads = NULL) {
  apply_verb(
    dataset, "prepare_images", if (!is.null(field)) as_field(field),
    unname(size), crop, resize, padding, flip, unname(mean), unname(std),
    channels,
    scale = unname(scale), ratio = unname(ratio),
    folder = if (is.null(folder)) "" else absolute_path(folder),
    max_pixels = max_pixels, threads = threads
  )
}

# The `images` extra of pyproject.toml.
image_packages <- function() {
  on_arm <- R.version$arch == "aarch64" && !grepl("darwin", R.version$os)
  c("pillow>=11", "simplejpeg>=1.8", if (!on_arm) "cykooz.resizer>=4.0.1,<5")
}

# By recipe, so that a dataset from `readRDS()` declares them too.
declare_packages_for <- function(recipe) {
  verb <- if (identical(recipe[[1L]], "verb")) recipe[[3L]]
  if (identical(verb, "prepare_images") && the$host == "r") {
    lacking <- setdiff(image_packages(), reticulate::py_require()$packages)
    if (length(lacking)) {
      reticulate::py_require(lacking)
    }
  }
}
