# lmtp's estimates for the logs that `python -m benchmarks.doses peer FOLDER` wrote.
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "learners.R"))

for (steps in c(1, 3)) {
  long <- read.csv(file.path(commandArgs(TRUE)[1], sprintf("doses-%d.csv", steps)))
  wide <- reshape(long, idvar = "episode", timevar = "step", v.names = c("level", "action", "reward"), direction = "wide")
  at <- function(name) paste0(name, ".", seq_len(steps) - 1)
  set.seed(0)
  seconds <- system.time(fit <- suppressWarnings(lmtp_sdr(
    wide, at("action"), at("reward")[steps], c("age", "smoker"), as.list(at("level")),
    shift = function(data, trt) data[[trt]] + 0.5, mtp = TRUE, outcome_type = "continuous", folds = 5,
    learners_outcome = c("SL.glm", "SL.boosted"), learners_trt = c("SL.glm", "SL.boosted"),
    control = lmtp_control(.learners_outcome_folds = 2, .learners_trt_folds = 2)
  )))[["elapsed"]]
  cat(sprintf("%d steps: %.4f, standard error %.4f, %.1f s\n", steps, fit$estimate@x, fit$estimate@std_error, seconds))
}
