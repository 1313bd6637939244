# The gain over practice by lmtp's sequentially doubly robust estimator, with boosted learners.
# It reads the folder that `python -m benchmarks.adversarial FOLDER` wrote.
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "learners.R"))

for (file in list.files(commandArgs(TRUE)[1], "csv$", full.names = TRUE)) {
  set.seed(0)
  long <- read.csv(file)
  labels <- sort(unique(long$action))
  long$action <- match(long$action, labels)
  long$wanted <- match(long$wanted, labels)
  seen <- setdiff(names(long), c("episode", "step", "action", "reward", "wanted"))
  wide <- reshape(long, idvar = "episode", timevar = "step", direction = "wide")
  steps <- sort(unique(long$step))
  at <- function(name) paste0(name, ".", steps)
  wide$total <- rowSums(wide[at("reward")])
  # The total includes past rewards, so their sum is part of the history.
  wide[at("so_far")] <- t(apply(wide[at("reward")], 1, cumsum)) - wide[at("reward")]
  shifted <- wide
  shifted[at("action")] <- wide[at("wanted")]
  fit <- suppressWarnings(lmtp_sdr(
    wide, at("action"), "total",
    time_vary = lapply(steps, function(step) paste0(c(seen, "so_far"), ".", step)),
    shifted = shifted, outcome_type = "continuous", k = 0, folds = 3, mtp = FALSE,
    learners_outcome = c("SL.glm", "SL.boosted"), learners_trt = c("SL.glm", "SL.boosted"),
    control = lmtp_control(.learners_outcome_folds = 2, .learners_trt_folds = 2)
  ))
  gain <- fit$estimate@x - mean(wide$total)
  half <- 1.96 * sd(fit$estimate@eif - wide$total) / sqrt(nrow(wide))
  cat(sprintf("%s %.2f (%.2f to %.2f)\n", basename(file), gain, gain - half, gain + half))
}
