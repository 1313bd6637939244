"""What learning and evaluation share: models of the behaviour policy and of censoring."""
