# A dataset's state: its array and tensor fields.

state_methods <- function() {
  list(
    state_dict = built_in(function() {
      names <- Filter(function(x) !bindingIsActive(x, self), ls(self))
      Filter(is_array_field, mget(names, self))
    }),
    load_state_dict = built_in(function(x, ..., .refer_to_state_dict = FALSE) {
      check_state_names(x, ls(self))
      list2env(if (.refer_to_state_dict) x else copy_tensors(x), self)
      invisible(NULL)
    })
  )
}

is_array_field <- function(x) {
  numbers <- is.numeric(x) || is.logical(x) || is.raw(x) || is.complex(x)
  is_tensor(x) || (numbers && (is.array(x) || length(x) > 1L))
}

check_state_names <- function(state, known) {
  unknown <- setdiff(rlang::names2(state), known)
  if (!is.list(state) || length(unknown)) {
    abort_state(
      "The state has field{?s} {.val {unknown}}, which this dataset lacks."
    )
  }
}

# R copies its own vectors when they are modified, but not tensors.
copy_tensors <- function(values) {
  lapply(values, function(x) if (is_tensor(x)) copy_tensor(x) else x)
}
