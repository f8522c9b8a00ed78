"""Nothing that people or clusters follow may name an image that did not pass."""

from imagebuilder.model.labels import lock_tag
from imagebuilder.publish.push import read_tag, repository_of


def test_no_tag_moves_to_an_image_that_fails_its_smoke_recipe(real, make_registry):
    prefix = f"{make_registry().address}/team"
    real.target('[nightly]\nsmoke = "smoke"')

    def night(command, expect):
        real.write({"recipes/smoke.yaml": f"target: {real.name}\nbenchmark:\n  command: ['{command}']\n"})
        (attempt,) = real("nightly", "--registry", prefix, "--json", expect=expect).json["targets"][0]["attempts"]
        tags = (read_tag(repository_of(prefix, real.name), tag) for tag in (lock_tag(attempt["lock_digest"]), "latest"))
        return attempt["pushed"], [tag and str(tag) for tag in tags]

    pushed, tags = night("false", expect=1)
    assert pushed and tags == [None, None]
    assert night("true", expect=0) == (pushed, [pushed, pushed])


def test_a_smoke_recipe_that_never_starts_the_candidate_promotes_nothing(real, unique_name):
    other = unique_name("client")
    real.target(name=other)
    real.build(name=other)
    real.target('[nightly]\nsmoke = "smoke"')
    real.write({"recipes/smoke.yaml": f"target: {real.name}\nbenchmark:\n  target: {other}\n  command: ['true']\n"})
    assert "starts no process in" in real("nightly", real.name, expect=2).stdout
    assert not real.lock_path().exists()
