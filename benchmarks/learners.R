# lmtp, and the boosted learner that it stacks with a linear one.
suppressMessages({
  library(lmtp)
  library(SuperLearner)
})

SL.boosted <- function(Y, X, newX, family, ...) {
  objective <- if (family$family == "binomial") "binary:logistic" else "reg:squarederror"
  settings <- list(objective = objective, max_depth = 4, eta = 0.15, min_child_weight = 5, nthread = 1)
  model <- xgboost::xgb.train(settings, xgboost::xgb.DMatrix(data.matrix(X), label = Y, nthread = 1), 60)
  fit <- structure(list(model = model), class = "SL.boosted")
  list(pred = predict(fit, newX), fit = fit)
}
predict.SL.boosted <- function(object, newdata, ...) predict(object$model, data.matrix(newdata))
