# The methods that code reaches by dispatch, and so never names.

# The loaded packages that have methods for any of `classes`. Those that can
# index a class of their own count too, since code may read one from a file.
method_namespaces <- function(classes) {
  common <- c(
    "data.frame", "factor", "ordered", "Date", "POSIXct", "POSIXt", "difftime",
    "R6", "dataset", "iterable_dataset", "torch_tensor", "R7"
  )
  classes <- setdiff(classes, common)
  candidates <- setdiff(loadedNamespaces(), c("base", "torch", "reticulate"))
  sort(Filter(x = candidates, function(name) {
    methods <- getNamespaceInfo(name, "S3methods")
    "[" %in% methods[, 1L] || any(methods[, 2L] %in% classes)
  }))
}

# What scripts have added with `.S3method()`, by the package of the generic.
registered_s3_methods <- function() {
  homes <- rlang::set_names(c(".GlobalEnv", sort(loadedNamespaces())))
  Filter(length, lapply(homes, function(home) {
    table <- s3_table(home)
    if (length(table)) {
      # Packages register theirs lazily.
      known <- names(which(!rlang::env_binding_are_lazy(table)))
      known <- known[!grepl("^(print|plot)[.]", known)]
      Filter(is_from_script, mget(sort(as.character(known)), table))
    }
  }))
}

s3_table_name <- ".__S3MethodsTable__."

s3_table <- function(home) {
  env <- if (home == ".GlobalEnv") globalenv() else asNamespace(home)
  env[[s3_table_name]]
}

is_from_script <- function(f) {
  typeof(f) == "closure" && identical(topenv(environment(f)), globalenv())
}

# The S4 classes, generics and tables of methods that scripts have defined.
script_s4_objects <- function() {
  names <- ls(globalenv(), all.names = TRUE, pattern = "^[.]__[CT]__")
  generics <- sub("^[.]__T__(.*):.*", "\\1", names)
  mget(union(names, intersect(generics, ls(globalenv()))), globalenv())
}

visit_session_methods <- function(found) {
  found$methods <- list(s3 = registered_s3_methods(), s4 = script_s4_objects())
  s4 <- found$methods$s4
  s4 <- s4[names(s4) != ".__T__show:methods"]
  tables <- lapply(Filter(is.environment, s4), as.list, sorted = TRUE)
  record(found, "methods", list(found$methods, tables))
  visit(list(found$methods$s3, tables), "a method", found)
  found$namespaces <- c(
    found$namespaces, names(found$methods$s3), method_namespaces(found$classes),
    sub(".*:", "", names(tables))
  )
}

install_methods <- function(methods) {
  if (length(methods$s3$.GlobalEnv) && is.null(s3_table(".GlobalEnv"))) {
    list2env(rlang::set_names(list(new.env()), s3_table_name), globalenv())
  }
  for (home in names(methods$s3)) {
    list2env(methods$s3[[home]], s3_table(home))
  }
  if (length(methods$s4)) {
    list2env(methods$s4, globalenv())
    methods::cacheMetaData(globalenv())
  }
}
