package cli

import (
	"encoding/json"
	"net/http"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
	"muster/internal/mesh/ca"
)

var connectCACommand = &command.Command{
	Name: "ca", Summary: "Manage the mesh's certificate authority",
	Examples: []string{"get-config"},
	Sub: []*command.Command{{
		Name:     "get-config",
		Summary:  "Print the CA's settings as JSON",
		Examples: []string{""},
		Reach:    command.Cluster,
		Setup:    command.NoFlags(getCAConfig),
	}, {
		Name:     "set-config",
		Summary:  "Replace the CA's settings",
		Help:     "Another key, certificate or type of key rotates the root.",
		Examples: []string{"-config-file ca.json"},
		Reach:    command.Cluster,
		Setup:    setCAConfig,
	}, {
		Name:     "rotate",
		Summary:  "Replace the root with a new one, and keep the settings",
		Examples: []string{""},
		Reach:    command.Cluster,
		Setup:    rotateCA,
	}},
}

func getCAConfig(c *command.Call) error {
	config, _, err := c.API.Connect().CAGetConfig(c.Query())
	if err != nil {
		return command.Failf("Error querying CA configuration: %v", err)
	}
	text, err := json.MarshalIndent(config, "", "\t")
	if err == nil {
		c.Text(string(text))
	}
	return err
}

func forceFlag(f *command.Flags) *bool {
	return f.Bool("force-without-cross-signing", false, "Rotate even if the old root cannot vouch for the new; connections may fail for a while")
}

func setCAConfig(f *command.Flags) command.Action {
	file := f.String("config-file", "", "The `file` that holds the settings, in JSON or HCL")
	force := forceFlag(f)
	return func(c *command.Call) error {
		if *file == "" {
			return command.Failf("The -config-file flag is required")
		}
		text, name, err := readFile(c, *file)
		if err != nil {
			return command.Failf("Error reading config file: %v", err)
		}
		parsed, warnings, err := ca.ParseConfiguration(text)
		if err != nil {
			return command.Failf("Error parsing config file: %s: %v", name, err)
		}
		for _, warning := range warnings {
			c.Warnf("Warning: %s", warning)
		}
		s := parsed.Config
		config := &api.CAConfig{
			Provider:                 parsed.Provider,
			ForceWithoutCrossSigning: parsed.ForceWithoutCrossSigning || *force,
			Config: map[string]any{
				"LeafCertTTL": s.LeafCertTTL, "RootCertTTL": s.RootCertTTL, "CSRMaxPerSecond": s.CSRMaxPerSecond,
				"PrivateKeyType": s.PrivateKeyType, "PrivateKeyBits": s.PrivateKeyBits, "PrivateKey": s.PrivateKey.Reveal(), "RootCert": s.RootCert,
			},
		}
		if _, err := c.API.Connect().CASetConfig(config, nil); err != nil {
			return command.Failf("Error setting CA configuration: %v", err)
		}
		c.Printf("Configuration updated!\n")
		return nil
	}
}

func rotateCA(f *command.Flags) command.Action {
	force := forceFlag(f)
	return func(c *command.Call) error {
		config, _, err := c.API.Connect().CAGetConfig(nil)
		if err != nil {
			return command.Failf("Error querying CA configuration: %v", err)
		}
		delete(config.Config, "RootCert")
		config.ForceWithoutCrossSigning = *force
		body, err := json.Marshal(config)
		if err == nil {
			_, err = c.Exchange(http.MethodPut, "/v1/connect/ca/configuration?rotate", string(body))
		}
		if err != nil {
			return command.Failf("Error rotating the root: %v", err)
		}
		c.Printf("Root rotated!\n")
		return nil
	}
}
