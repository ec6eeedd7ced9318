package config

var nomadKeys = keyTables{
	renamed: map[string]string{
		"server.retry_join":     "server.server_join.retry_join",
		"server.start_join":     "server.server_join.retry_join",
		"server.retry_max":      "server.server_join.retry_max",
		"server.retry_interval": "server.server_join.retry_interval",
	},
	ignored: []keyGroup{
		{harmless: "*", reason: "Muster never phones home", keys: "disable_update_check disable_anonymous_signature reporting"},
		{harmless: "*", reason: "Muster probes only the cloud that `client.cloud` names, and has no such test settings", keys: `client.fingerprint client.options.test
			client.options.fingerprint.denylist client.options.fingerprint.blacklist`},
		{reason: "Muster has no such client option", keys: "client.options.*"},
		{reason: "Muster's proxy is not Envoy, and needs none of Consul's TLS files", keys: "consul.grpc_address consul.grpc_ca_file consul.share_ssl"},
		{harmless: "5s", reason: "a request to Consul has 30 seconds", keys: "consul.timeout"},
		{harmless: "true", reason: "a job carries no Consul token; narrow the auth method's binding rules", keys: "consul.allow_unauthenticated"},
		{reason: "the client alone uses those identities; a task's `identity` block can ask for its own", keys: `consul.service_identity.env
			consul.service_identity.file consul.task_identity.env consul.task_identity.file`},
		{reason: "each task logs in to Vault with its own identity, and its role decides how long the token lasts", keys: "vault.token vault.task_token_ttl"},
		{harmless: "true", reason: "a job carries no Vault token; narrow the role's bound_claims", keys: "vault.allow_unauthenticated"},
		{reason: "the console has no such setting", keys: "ui.consul ui.vault ui.label ui.content_security_policy ui.show_cli_hints"},
		{reason: "Muster loads no plugins, and lacks that driver", keys: "plugin_dir plugin.* client.common_plugin_dir"},
		{reason: "Muster's log has one form", keys: "log_include_location eventlog"},
		{harmless: "5s", reason: "a handshake has 5 seconds", keys: "limits.https_handshake_timeout limits.rpc_handshake_timeout"},
		{reason: "the cluster port has fixed limits", keys: "limits.rpc_max_conns_per_client rpc"},
		{reason: "the order of cipher suites is not configurable", keys: "tls.tls_prefer_server_cipher_suites"},
		{reason: "a change of rules reaches every agent at once", keys: "acl.policy_ttl acl.role_ttl"},
		{reason: "Muster serves one region", keys: "acl.replication_token server.authoritative_region"},
		{reason: "Muster's scheduler has no such setting", keys: `server.enabled_schedulers server.plan_rejection_tracker
			server.deploy_query_rate_limit server.search server.start_timeout server.eval_delivery_limit server.log_file`},
		{harmless: "1", reason: "the leader alone schedules", keys: "server.num_schedulers"},
		{reason: "Muster has its own times for that housekeeping", keys: `server.acl_token_gc_threshold server.root_key_gc_interval
			server.root_key_gc_threshold client.gc_parallel_destroys`},
		{reason: "Muster has one kind of Raft log", keys: "server.raft_boltdb server.raft_logstore"},
		{reason: "a CSI claim or plugin ends by what happens to it, not by its age", keys: `server.csi_volume_claim_gc_interval
			server.csi_volume_claim_gc_threshold server.csi_plugin_gc_threshold`},
		{reason: "Muster's client has no such setting", keys: `client.alloc_mounts_dir client.users
			client.network_speed client.preferred_address_family client.cpu_disable_dmidecode
			client.artifact.hg_timeout
			client.artifact.disable_artifact_inspection client.artifact.disable_filesystem_isolation
			client.artifact.filesystem_isolation_extra_paths
			client.client_max_port client.client_min_port client.log_file
			client.template.consul_retry client.template.nomad_retry`},
		{harmless: "true", reason: "no setting turns off the services of a job", keys: "client.nomad_service_discovery"},
		{harmless: "true", reason: "a node's ID is always random", keys: "client.no_host_uuid"},
		{reason: "Muster's raw_exec has no such setting", keys: "plugin.raw_exec.args plugin.raw_exec.config.no_cgroups"},
		{harmless: "private", reason: "an exec task always has namespaces of its own", keys: "plugin.exec.config.default_pid_mode plugin.exec.config.default_ipc_mode"},
		{reason: "Muster's exec has no such setting", keys: "plugin.exec.args plugin.exec.config.no_pivot_root"},
		{harmless: "private", reason: "a java task always has namespaces of its own", keys: "plugin.java.config.default_pid_mode plugin.java.config.default_ipc_mode"},
		{reason: "Muster's java has no such setting", keys: "plugin.java.args"},
		{reason: "a container joins its group's network without a pause image", keys: "plugin.docker.config.infra_image plugin.docker.config.infra_image_pull_timeout"},
		{reason: "Muster's docker has no such setting", keys: `plugin.docker.args
			plugin.docker.config.container_exists_attempts plugin.docker.config.windows_allow_insecure_container_admin`},
		{harmless: "false", reason: "a task whose container has stopped gets a new one", keys: "plugin.podman.config.recover_stopped"},
		{reason: "Muster's podman has no such setting", keys: "plugin.podman.args plugin.podman.config.client_http_timeout"},
		{reason: "Muster lacks those metrics", keys: `telemetry.disable_allocation_hook_metrics
			telemetry.disable_quota_utilization_metrics telemetry.disable_rpc_rate_metrics_labels`},
		{reason: "the JSON form of the metrics always shows the last 10 s", keys: "telemetry.in_memory_collection_interval telemetry.in_memory_retention_period"},
		{reason: "Muster's metrics go to Prometheus, statsd, statsite and DogStatsD", keys: `
			telemetry.circonus_api_app telemetry.circonus_api_token telemetry.circonus_api_url telemetry.circonus_broker_id
			telemetry.circonus_broker_select_tag telemetry.circonus_check_display_name telemetry.circonus_check_force_metric_activation
			telemetry.circonus_check_id telemetry.circonus_check_instance_id telemetry.circonus_check_search_tag telemetry.circonus_check_tags
			telemetry.circonus_submission_interval telemetry.circonus_submission_url`},
		{reason: "it belongs to Nomad Enterprise", keys: `server.license_path server.redundancy_zone server.upgrade_version
			autopilot.enable_redundancy_zones autopilot.disable_upgrade_migration autopilot.enable_custom_upgrades`},
	},
	refused: []keyGroup{
		{reason: "the cluster port takes either TLS or plain text, never both", keys: "tls.rpc_upgrade_mode"},
		{reason: "Muster keeps its keys in the Raft log, and uses no KMS", keys: "keyring"},
		{harmless: "default", reason: "the scheduler uses one Consul cluster, which has no namespaces", keys: "consul.name consul.namespace"},
		{harmless: "default", reason: "the scheduler uses one Vault cluster", keys: "vault.name"},
		{reason: "templates never leave the task's directory", keys: "client.template.disable_file_sandbox"},
		{reason: "Muster bars users by name; use `user.denylist` and `user.checked_drivers`", keys: `plugin.raw_exec.config.denied_host_uids
			plugin.raw_exec.config.denied_host_gids plugin.exec.config.denied_host_uids plugin.exec.config.denied_host_gids`},
		{reason: "the driver would use another engine than you meant; set it in `plugin \"docker\"`", keys: `client.options.docker.endpoint`},
		{reason: "the audit log holds HTTP requests, and nothing else", keys: "audit.rpc_enabled"},
		{reason: "it belongs to Nomad Enterprise", keys: "sentinel server.non_voting_server"},
	},
}
