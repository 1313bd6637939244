"""Why a policy decides as it does: for one case, and as a whole."""
