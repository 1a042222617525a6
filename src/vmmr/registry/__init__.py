"""MLflow runs, model versions, promotion and serving. No other package imports mlflow.

The environment variables below must be set before mlflow is imported.
"""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
# The run URLs that MLflow prints would contain the tracking URI's password.
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
# By default, MLflow retries an unreachable server for four minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
# In a clone of vmmr, MLflow would log the clone's uv.lock as each model's requirements.
os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")
