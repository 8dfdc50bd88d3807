"""SB3 policies and features extractors that do not depend on an environment family."""
