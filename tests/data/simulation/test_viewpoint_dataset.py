"""The viewpoint dataset of `vmmr render`, from procedural vehicles and from mesh files."""

import numpy as np
import pandas as pd
import pytest
import trimesh
from PIL import Image

from vmmr.core.constants import DEFAULT_TEST_MODEL_COUNT, DEFAULT_TRAINING_MODEL_COUNT
from vmmr.core.errors import VmmrError
from vmmr.data.images import is_simulated
from vmmr.data.simulation.renderer.camera import Camera
from vmmr.data.simulation.vehicles.mesh_loader import compute_mesh_fingerprint, find_meshes
from vmmr.data.simulation.viewpoint_dataset import create_procedural_vehicles
from vmmr.data.viewpoints import VIEWS

# From the renderer's axes (front x, up z) to glTF's (front z, up y).
GLTF_TRANSFORM = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


def write_truck_mesh(path, transform=GLTF_TRANSFORM):
    """Write a long grey box with a red cab on top of its front end."""
    body = trimesh.creation.box((8, 2, 2)).apply_translation((0, 0, 1))
    body.visual.vertex_colors = (99, 99, 99, 255)
    cab = trimesh.creation.box((2, 2, 1)).apply_translation((3, 0, 2.5))
    cab.visual.vertex_colors = (255, 0, 0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.util.concatenate(body, cab).apply_transform(transform).export(path)


def compute_mean_colour(mesh_file, azimuth, inclination):
    """Return the mean unlit colour of the surface that is visible from the given angles."""
    vehicle = mesh_file.create_renderable()
    camera = Camera(azimuth, inclination, distance=30, pixel_count=900)
    viewport = camera.compute_viewport(vehicle.mesh.vertices)
    rows, columns = np.indices((viewport.height, viewport.width), np.float32).reshape(2, -1)
    hits = vehicle.mesh.cast_rays(viewport.eye, viewport.compute_ray_directions(columns, rows))
    colours, _, _ = vehicle.sample_materials(hits)
    return colours.mean(axis=1)


def test_render_writes_all_views_of_disjoint_training_and_test_vehicles(cli, tmp_path):
    cli("render", "views", "--models", 1, "--test-models", 1)
    labels = pd.read_csv(tmp_path / "views/labels.csv")
    vehicle_rows = labels[labels["type"] != "background"]
    assert (vehicle_rows.groupby(["type", "split"])["view"].nunique() == 25).sum() == 6
    assert labels.groupby("group")["split"].nunique().max() == 1
    assert set(labels["environment"]) == {"city", "desert"}
    assert len(vehicle_rows) < len(labels)

    exact_angles = np.array(vehicle_rows["view"].map(VIEWS).tolist())
    offsets = np.abs(vehicle_rows[["azimuth", "inclination"]] - exact_angles)
    test_offsets = np.minimum(offsets, 360 - offsets)[vehicle_rows["split"] == "test"]
    assert test_offsets["azimuth"].between(7.5, 15).mean() == 0.5
    assert (test_offsets["azimuth"] == 0).mean() == 0.5

    image_file = tmp_path / "views" / labels["path"][0]
    assert is_simulated(image_file)
    with Image.open(image_file) as image:
        assert image.size == (200, 100)
    assert "not an empty directory" in cli("render", "views", fails=True)


def test_procedural_vehicles_have_distinct_finite_dimensions():
    assets = create_procedural_vehicles(DEFAULT_TRAINING_MODEL_COUNT, DEFAULT_TEST_MODEL_COUNT)
    rng = np.random.default_rng(0)
    dimensions = {
        tuple(np.ptp(asset.create_renderable(rng).mesh.vertices, axis=1)) for asset in assets
    }
    assert len(dimensions) == len(assets)
    assert np.isfinite(list(dimensions)).all()


@pytest.mark.parametrize(
    ("filename", "transform"), [("a.glb", GLTF_TRANSFORM), ("a.obj", np.eye(4))]
)
def test_mesh_loader_normalises_pose_and_keeps_vertex_colours(tmp_path, filename, transform):
    write_truck_mesh(tmp_path / "Trucks" / filename, transform)
    (mesh_file,) = find_meshes(tmp_path)
    assert mesh_file.type == "truck"
    vertices = mesh_file.create_renderable().mesh.vertices
    assert np.allclose(np.ptp(vertices, axis=1), (8, 2, 3))
    x, _, z = vertices
    assert z.min() == 0
    assert x[z > 2.5].min() == pytest.approx(2)
    red, green, _ = compute_mean_colour(mesh_file, 180, 0)
    assert red > green + 0.2


def test_mesh_loader_resolves_and_fingerprints_texture_in_sibling_directory(tmp_path):
    for directory in ("meshes", "materials/textures"):
        (tmp_path / directory).mkdir(parents=True)
    texture_file = tmp_path / "materials/textures/paint.png"
    green_above_blue = np.array([[(0, 255, 0)], [(0, 0, 255)]], np.uint8)
    Image.fromarray(green_above_blue).save(texture_file)
    (tmp_path / "meshes/bus.mtl").write_text("newmtl paint\nmap_Kd C:\\art\\paint.png\n")
    (tmp_path / "meshes/bus.obj").write_text(
        "mtllib bus.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 4\nvt 0.5 0.9\nusemtl paint\n"
        "f 1/1 2/1 3/1\nf 1/1 2/1 4/1\nf 1/1 3/1 4/1\nf 2/1 3/1 4/1\n"
    )
    assert compute_mean_colour(find_meshes(tmp_path)[0], 90, 30) == pytest.approx([0, 1, 0])

    original_fingerprint = compute_mesh_fingerprint(find_meshes(tmp_path))
    Image.fromarray(green_above_blue[::-1]).save(texture_file)
    assert compute_mesh_fingerprint(find_meshes(tmp_path)) != original_fingerprint


def test_mesh_table_sets_type_and_axes_and_images_stay_in_output_directory(cli, tmp_path):
    write_truck_mesh(tmp_path / "art/=odd name.glb")
    output = cli("render", "output", "--meshes", "art", fails=True)
    assert "Cannot determine the vehicle type" in output

    table_file = tmp_path / "tables/meshes.csv"
    table_file.parent.mkdir()
    table_file.write_text("Path;Type;Front\n../art/=odd name.glb;Lorry;-Z\n")
    x, _, z = find_meshes(table_file)[0].create_renderable().mesh.vertices
    assert x[z > 2.5].max() == pytest.approx(-2)

    cli("render", "output", "--meshes", "tables/meshes.csv", "--scenes", 1)
    labels = pd.read_csv(tmp_path / "output/labels.csv")
    assert set(labels["type"]) == {"truck", "background"}
    assert len(list((tmp_path / "output").rglob("*.jpg"))) == len(labels)


@pytest.mark.parametrize("filename", ["car.glb", "car.obj"])
def test_find_meshes_error_names_corrupt_file(tmp_path, filename):
    (tmp_path / filename).write_text("not a mesh")
    with pytest.raises(VmmrError, match=f"{filename} .* Export it again"):
        find_meshes(tmp_path)
