"""The stages of `dvc.yaml`. Each module defines `run_stage(project, *arguments)`."""
