import copy
import re
import shlex

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from distributed.options.flags import Parser, given_settings
from distributed.options.resolve import fields, resolve
from tests.support import ROOT


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.mark.parametrize("name", ["cluster.yaml", "deploy/ssh-cluster.yaml"])
def test_cluster_files_pass_rays_validation_and_keep_the_dashboard_private(name):
    config = read(name)
    validate_config(prepare_config(copy.deepcopy(config)))
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert config["auth_mode"] == "token"
    with pytest.raises(Exception, match="file_mount"):
        validate_config(prepare_config(config | {"file_mount": {}}))


def test_aws_accepts_the_shape_of_each_node_config():
    """Ray's validation does not look inside these."""
    from botocore.session import get_session
    from botocore.validate import validate_parameters

    shape = get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for kind in read("cluster.yaml")["available_node_types"].values():
        validate_parameters(kind["node_config"] | {"MinCount": 1, "MaxCount": 1}, shape)
        assert kind["node_config"]["InstanceType"] in shape.members["InstanceType"].enum


def test_the_rayjob_has_valid_flags_room_for_its_actors_and_our_ray():
    spec = read("deploy/rayjob.yaml")["spec"]
    parser = Parser("test", None)
    parser.add_settings(fields())
    settings = resolve(given_settings(parser.parse(shlex.split(spec["entrypoint"])[2:])))
    (workers,) = spec["rayClusterSpec"]["workerGroupSpecs"]
    cpus = workers["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"]
    assert settings.mirror and settings.actors <= workers["maxReplicas"] * cpus
    assert f"ray=={spec['rayClusterSpec']['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_every_file_asks_for_the_same_python():
    version = (ROOT / ".python-version").read_text().strip()
    for name in ("pyproject.toml", "cluster.yaml", "deploy/ssh-cluster.yaml", "deploy/Dockerfile", "README.md"):
        assert set(re.findall(r"(?i)python[ :=\">]*(3\.\d+)", (ROOT / name).read_text())) == {version}, name
