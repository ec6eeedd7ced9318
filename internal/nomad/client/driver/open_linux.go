package driver

import "github.com/hashicorp/go-hclog"

// Open returns the drivers by name. They share one supervisor, and know the runs of earlier agents.
func Open(c Config, logger hclog.Logger) (map[string]Driver, error) {
	raw, err := newRawExec(c.RawExec, logger.Named("raw_exec"))
	if err != nil {
		return nil, err
	}
	return map[string]Driver{
		"raw_exec": raw,
		"exec":     newExec(c.Exec, raw),
		"java":     newJava(c.Java, raw),
		"docker":   newDocker(c.Docker, raw, logger.Named("docker")),
		"podman":   newPodman(c.Podman, raw, logger.Named("podman")),
	}, nil
}
