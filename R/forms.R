# What an R item has besides its values: types, attributes and `NULL`s. A saved
# dataset keeps this form as JSON, and gives it back to the items that R reads.

# These classes cross to Arrow and back by themselves.
crossing_classes <- c(
  "factor", "Date", "POSIXct", "difftime", "integer64", "twinset_codes"
)

# One text for each row, unless the rows came as a batch.
forms_of_rows <- function(rows) {
  parts <- c(list(rows), rows$members)
  if (!any(vapply(parts, function(x) has_items(x) || length(x$forms), NA))) {
    return(NULL)
  }
  items <- items_of(rows)
  if (length(items) && have_one_form(items)) {
    return(rep(form_as_text(form_of(items[[1L]])), length(items)))
  }
  forms <- lapply(items, form_of)
  hashes <- vapply(forms, rlang::hash, "")
  texts <- vapply(forms[!duplicated(hashes)], form_as_text, "")
  texts[match(hashes, unique(hashes))]
}

# A quick test, field by field, which may miss that the forms are the same.
have_one_form <- function(values) {
  first <- values[[1L]]
  alike <- function(f) length(unique(lapply(values, f))) == 1L
  if (is_tensor(first) || !alike(attributes) || !alike(typeof)) {
    return(FALSE)
  }
  if (!is.list(first)) {
    return(TRUE)
  }
  values <- lapply(values, unclass)
  alike(length) && all(vapply(seq_along(values[[1L]]), function(part) {
    have_one_form(lapply(values, .subset2, part))
  }, NA))
}

# Most chunks have the form of the one before.
form_as_text <- function(form) {
  if (!identical(form, the$last_form)) {
    json <- jsonlite::toJSON(form, auto_unbox = TRUE, na = "null")
    the$last_form_text <- as.character(json)
    the$last_form <- form
  }
  the$last_form_text
}

form_of <- function(x) {
  if (is_tensor(x)) {
    return(list(type = "tensor", dtype = type_name(x$dtype)))
  }
  form <- list(type = typeof(x))
  kept <- attributes(x)
  if (is.null(kept) && !is.list(x)) {
    return(form)
  }
  if (inherits(x, crossing_classes)) {
    form$type <- "stored"
    kept[c("class", "levels", "tzone", "units")] <- NULL
  }
  if (length(kept$dim) == 1L) {
    form$vector <- TRUE
  }
  kept$dim <- NULL
  if (length(kept)) {
    form$attributes <- Map(attribute_as_data, kept, names(kept))
  }
  if (is.list(x)) {
    form$parts <- lapply(unname(unclass(x)), form_of)
  }
  form
}

attribute_as_data <- function(x, name) {
  if (!is.null(x) && !typeof(x) %in% c("list", data_types)) {
    abort_data(
      "The attribute `{name}` holds an R {type}, which cannot be stored.",
      name = name, type = typeof(x)
    )
  }
  values <- unname(unclass(x))
  data <- list(type = typeof(x))
  data$values <- I(switch(typeof(x),
    list = lapply(values, attribute_as_data, name),
    double = sprintf("%a", values),
    as.character(values)
  ))
  if (length(attributes(x))) {
    data$attributes <- lapply(attributes(x), attribute_as_data, name)
  }
  data
}

data_types <- c("logical", "integer", "double", "character")

attribute_from_data <- function(data) {
  x <- if (data$type == "list") {
    lapply(data$values, attribute_from_data)
  } else if (data$type %in% data_types) {
    text <- vapply(data$values, function(value) value %||% NA_character_, "")
    suppressWarnings(as.vector(text, data$type))
  }
  attributes(x) <- lapply(data$attributes, attribute_from_data)
  x
}

# `forms` has the distinct `texts`, and the position among them for each item.
restore_items <- function(items, forms) {
  parsed <- lapply(forms$texts, function(text) {
    if (nzchar(text)) parse_form(jsonlite::parse_json(text))
  })
  .mapply(restore_value, list(items, parsed[forms$of]), NULL)
}

parse_form <- function(form) {
  form$attributes <- lapply(form$attributes, attribute_from_data)
  form$parts <- lapply(form$parts, parse_form)
  form
}

# Named values and columns are stored in the order that the first row has.
in_own_order <- function(x, own) {
  places <- function(stored, wanted) {
    same <- !anyDuplicated(wanted) && setequal(stored, wanted)
    if (same) match(wanted, stored)
  }
  if (is.matrix(x)) {
    columns <- places(colnames(x), own$dimnames[[2L]])
    if (length(columns)) x[, columns, drop = FALSE] else x
  } else {
    positions <- places(names(x), own$names)
    if (length(positions)) x[positions] else x
  }
}

restore_value <- function(x, form) {
  if (is.null(form) || form$type == "NULL") {
    return(if (is.null(form)) x)
  }
  if (form$type == "tensor") {
    return(restore_tensor(x, form$dtype))
  }
  if (form$type == "list") {
    keys <- form$attributes$names
    if (!is.null(keys) && !all(keys %in% names(x))) {
      # Only some of the fields were read.
      parts <- form$parts[match(names(x), keys)]
      return(Map(restore_value, x, parts))
    }
    x <- if (is.null(keys)) as.list(x) else x[keys]
    x <- .mapply(restore_value, list(x, form$parts), NULL)
  } else if (form$type %in% data_types && typeof(x) != form$type) {
    x <- if (is.list(x)) c(logical(), unlist(x)) else x
    storage.mode(x) <- form$type
  }
  if (is.atomic(x)) {
    x <- in_own_order(x, form$attributes)
  }
  if (isTRUE(form$vector)) {
    dim(x) <- length(x)
  } else if (length(dim(x)) == 1L) {
    dim(x) <- NULL
  }
  if (length(form$attributes)) {
    attributes(x)[names(form$attributes)] <- form$attributes
  }
  x
}
