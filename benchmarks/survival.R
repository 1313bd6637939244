# lmtp's estimates for the logs that `python -m benchmarks.survival peer FOLDER` wrote.
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "learners.R"))
folder <- commandArgs(TRUE)[1]

show <- function(name, data, ..., flip = FALSE) {
  set.seed(0)
  seconds <- system.time(fit <- suppressWarnings(lmtp_tmle(
    data, ..., folds = 5, mtp = FALSE,
    learners_outcome = c("SL.glm", "SL.boosted"), learners_trt = c("SL.glm", "SL.boosted"),
    control = lmtp_control(.learners_outcome_folds = 2, .learners_trt_folds = 2)
  )))[["elapsed"]]
  value <- if (flip) 1 - fit$estimate@x else fit$estimate@x
  cat(sprintf("%s: %.4f, standard error %.4f, %.1f s\n", name, value, fit$estimate@std_error, seconds))
}

long <- read.csv(file.path(folder, "cohort.csv"))
wide <- reshape(long, idvar = "episode", timevar = "step", v.names = c("illness", "action"), direction = "wide")
at <- function(name) paste0(name, ".", 0:3)
for (step in 0:3) {
  over <- wide$time < step + 1
  lost <- over & wide$status == 0
  wide[[at("seen")[step + 1]]] <- as.integer(!lost)
  wide[[at("event")[step + 1]]] <- ifelse(lost, NA, as.integer(over & wide$status == 1))
  wide[[at("other")[step + 1]]] <- ifelse(lost, NA, as.integer(over & wide$status == 2))
}
show(
  "cohort, risk by 4 if always treated", wide, at("action"), at("event"), c("age", "smoker"), as.list(at("illness")),
  cens = at("seen"), compete = at("other"), shift = static_binary_on, outcome_type = "survival", k = 0, flip = TRUE
)

if (file.exists(path <- file.path(folder, "nhefs.csv"))) {
  nhefs <- read.csv(path)
  nhefs$seen <- as.integer(!is.na(nhefs$wt82_71))
  for (action in 0:1) {
    shift <- if (action) static_binary_on else static_binary_off
    show(
      paste("NHEFS, kg gained if qsmk =", action), nhefs, "qsmk", "wt82_71", names(nhefs)[3:11],
      cens = "seen", shift = shift, outcome_type = "continuous"
    )
    show(paste("NHEFS, risk by 120 if qsmk =", action), nhefs, "qsmk", "death", names(nhefs)[3:11], shift = shift)
  }
}
