#' Read files
#'
#' `read_dataset()` gives random access to a saved dataset, a cache, or Parquet,
#' Arrow, CSV, JSON, text, `.npy`, image or WebDataset tar files.
#' `stream_dataset()` reads such files row by row, in constant memory.
#'
#' `read_features()` and `stream_features()` read the feature files of
#' BERT-style readers: a list that PyTorch saved, or a text file of
#' base64-encoded pickles. Nothing that the file names is imported or called.
#' Items have `input_ids`, `input_mask`, `segment_ids` and the record's `index`.
#'
#' @param path,paths Files, folders or globs. They may be URIs, such as
#'   `s3://bucket/data`.
#' @param os_cache If `TRUE`, files are mapped and the operating system caches
#'   them. If `FALSE`, the loader reads for itself, and keeps only what its
#'   order needs.
#' @param memory_limit Without `os_cache`, the most memory that it may keep: a
#'   number of bytes, or text such as `"2 GB"`.
#' @param columns The columns to read.
#' @param ... Options that say how to read a file: `format`, `split`,
#'   `config`, `infer`, `na`, `delimiter`, `decimal`, `date_format`,
#'   `header`, `skip`, `quote`, `empty_rows`, `encoding`, `max_record_bytes`,
#'   and the `dtype` of the numbers in a flat `.bin` file, such as `"uint16"`.
#'   If a file is ambiguous, the error says which option to give.
#' @param types The types of some columns of a CSV or JSON file, by name: such
#'   as `"factor"`, `"character"`, `"integer"`, `"numeric"`, `"logical"`,
#'   `"Date"` and `"POSIXct"`, or Arrow's names, such as `"float32"`.
#' @param subset With `"train"`, items also have `is_selected`,
#'   `start_position`, `end_position` and `is_impossible`.
#' @return A dataset.
#' @examplesIf twinset_ready()
#' file <- tempfile(fileext = ".csv")
#' write.csv2(iris, file)
#' read_dataset(file, columns = c("Species", "Sepal.Width"))[1:2]
#' coro::collect(stream_dataset(file), 1)
#' @export
read_dataset <- function(path, os_cache = TRUE, memory_limit = NULL,
                         columns = NULL, ..., types = NULL) {
  make_view(
    "file_dataset", "read", as_paths(path), os_cache, memory_limit,
    columns = columns, ..., types = as_types(types)
  )
}

#' @rdname read_dataset
#' @export
stream_dataset <- function(paths, columns = NULL, ..., types = NULL) {
  make_view(
    "file_stream", "stream", as_paths(paths),
    columns = columns, ..., types = as_types(types)
  )
}

#' @rdname read_dataset
#' @export
read_features <- function(path, subset = NULL, os_cache = TRUE,
                          memory_limit = NULL) {
  make_view(
    "file_dataset", "read_features", as_paths(path), subset, os_cache,
    memory_limit
  )
}

#' @rdname read_dataset
#' @export
stream_features <- function(paths, subset = NULL, ...) {
  make_view("file_stream", "stream_features", as_paths(paths), subset, ...)
}

#' Save or cache a dataset
#'
#' Both write a folder of Arrow files, atomically, which [read_dataset()] and
#' Python's `read()` open.
#'
#' `dataset_cache()` loads the folder if it was built from the same data and
#' code. Otherwise it computes every item once, keeps those that pass `filter`,
#' and says what changed. The field `indices` has the source rows that it kept.
#' A load computes up to 8 items again, to check that they are the same.
#'
#' @inheritParams read_dataset
#' @param dataset A dataset.
#' @param path A folder that is new, empty, or holds what this wrote. It may be
#'   a URI, such as `s3://bucket/data`.
#' @param overwrite Whether to replace a dataset that is already there.
#' @param filter A function of an item that returns `TRUE` or `FALSE`.
#' @param num_workers How many processes compute the items.
#' @param key Stands for what cannot be fingerprinted, such as a database.
#'   Change it when that changes.
#' @param engine `"processes"`, or `"ray"` to compute the items on Ray.
#' @return The dataset, as read from the folder.
#' @examplesIf twinset_ready()
#' save_dataset(table_dataset(iris), tempfile())
#' even <- dataset_cache(tensor_dataset(1:6), tempfile(), \(x) x[[1]] %% 2 == 0)
#' even$indices
#' @export
save_dataset <- function(dataset, path, overwrite = FALSE) {
  path <- absolute_path(path)
  apply_verb(dataset, "save", path, overwrite)
  invisible(read_dataset(path))
}

#' @rdname save_dataset
#' @export
dataset_cache <- function(dataset, path, filter = NULL, num_workers = 0,
                          key = NULL, engine = "processes", os_cache = TRUE,
                          memory_limit = NULL) {
  on.exit(forget_masks())
  apply_verb(
    dataset, "cache", absolute_path(path),
    if (!is.null(filter)) as_function(filter), num_workers,
    key = key, engine = engine, os_cache = os_cache, memory_limit = memory_limit
  )
}

as_paths <- function(paths) {
  if (!is.character(paths) || !length(paths)) {
    abort_argument("Paths must be text, not {.obj_type_friendly {paths}}.")
  }
  vapply(paths, absolute_path, "", USE.NAMES = FALSE)
}

absolute_path <- function(path) {
  if (!rlang::is_string(path)) {
    abort_argument("A path must be a string, not {.obj_type_friendly {path}}.")
  }
  announce_cache_folder()
  if (grepl("^([a-z]+::)*[a-z][a-z0-9+]+://", path)) {
    # A dataset keeps its paths, and may be serialised.
    return(core_call("conceal", path))
  }
  path <- path.expand(path)
  relative <- !grepl("^(/|\\\\|[A-Za-z]:)", path)
  if (relative) file.path(getwd(), path) else path
}
