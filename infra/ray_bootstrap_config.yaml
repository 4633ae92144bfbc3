# A Ray head probes three clouds' metadata addresses unless its home holds this file. KubeRay's autoscaler ignores it.
{}
