library(twinset)

# Flights out of New York in 2013, from the nycflights13 package (Hadley
# Wickham, CC0; data of the US Bureau of Transportation Statistics). The task is
# to predict the arrival delay from what is known at take-off.
flights_parts <- function() {
  numbers <- c("dep_delay", "distance", "hour", "month")
  labels <- c("carrier", "origin")
  flights <- nycflights13::flights[c(numbers, labels, "day", "arr_delay")]

  # Flights of one day share their weather, so a day is never on both sides.
  parts <- table_dataset(flights) |>
    dataset_with_columns(
      row = seq_len(nrow(flights)), hours_late = flights$arr_delay / 60
    ) |>
    dataset_drop_missing() |>
    dataset_split(c(train = 0.8, test = 0.2), 1, group = c("month", "day"))

  statistics <- dataset_statistics(parts$train, numbers, labels)
  lapply(parts, function(part) {
    part |>
      dataset_standardize(statistics = statistics) |>
      dataset_encode(statistics = statistics, one_hot = TRUE) |>
      dataset_select(
        x = c(numbers, labels), y = "hours_late", row = "row", dtype = "float32"
      )
  })
}
