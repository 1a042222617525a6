"""`vmmr render`: generate a simulated dataset of vehicle types and viewpoints."""

from pathlib import Path
from typing import Annotated

import typer

from vmmr.core.constants import (
    DEFAULT_SCENE_COUNT,
    DEFAULT_TEST_MODEL_COUNT,
    DEFAULT_TRAINING_MODEL_COUNT,
)


def render_dataset(
    output_directory: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", help="A new or empty directory for the images and labels.csv."
        ),
    ],
    mesh_path: Annotated[
        Path | None,
        typer.Option(
            "--meshes",
            metavar="PATH",
            help="The vehicles to render: an OBJ or GLB file, a directory of them, or a CSV file "
            "with the columns path, type, front and up.",
            show_default="procedural vehicles",
        ),
    ] = None,
    training_model_count: Annotated[
        int,
        typer.Option(
            "--models",
            metavar="N",
            min=1,
            max=1000,
            help="The number of procedural vehicle models per type, for training.",
        ),
    ] = DEFAULT_TRAINING_MODEL_COUNT,
    test_model_count: Annotated[
        int,
        typer.Option(
            "--test-models",
            metavar="N",
            min=0,
            max=1000,
            help="The number of additional procedural vehicle models per type, for testing only.",
        ),
    ] = DEFAULT_TEST_MODEL_COUNT,
    scene_count: Annotated[
        int,
        typer.Option(
            "--scenes",
            metavar="N",
            min=1,
            max=100,
            help="The number of images per vehicle and viewpoint.",
        ),
    ] = DEFAULT_SCENE_COUNT,
    seed: Annotated[int, typer.Option("--seed", metavar="N", min=0, help="The random seed.")] = 0,
) -> None:
    """Render cars, buses and trucks, or your meshes, from 25 viewpoints in a city and a desert."""
    from vmmr.data.simulation.viewpoint_dataset import (
        VehicleAsset,
        create_procedural_vehicles,
        write_viewpoint_dataset,
    )

    vehicles: list[VehicleAsset]
    if mesh_path:
        from vmmr.data.simulation.vehicles.mesh_loader import find_meshes

        vehicles = list(find_meshes(mesh_path))
    else:
        vehicles = create_procedural_vehicles(training_model_count, test_model_count)
    image_count = write_viewpoint_dataset(
        output_directory, vehicles, scene_count=scene_count, seed=seed
    )
    print(
        f"Wrote {image_count} simulated images of {len(vehicles)} vehicles to {output_directory}."
    )
    if mesh_path:
        print(
            "Check that each front.1.jpg shows the front of its vehicle. If not, pass --meshes a "
            "CSV file that specifies the `front` and `up` axes."
        )
