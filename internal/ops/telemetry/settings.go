package telemetry

import "time"

// Settings are the telemetry block: what metrics are called, and where they go.
type Settings struct {
	MetricsPrefix   string `key:"metrics_prefix"`
	DisableHostname bool   `key:"disable_hostname"`
	// PrometheusRetentionTime is how long a metric that is not updated stays in that form; a minute if zero.
	PrometheusRetentionTime time.Duration `key:"prometheus_retention_time"`
	StatsdAddress           string        `key:"statsd_address"`
	StatsiteAddress         string        `key:"statsite_address"`
	DogstatsdAddr           string        `key:"dogstatsd_addr"`
	DogstatsdTags           []string      `key:"dogstatsd_tags"`
	// RetryFailedConnection lets the agent start while DogstatsdAddr does not resolve.
	RetryFailedConnection bool     `key:"retry_failed_connection"`
	PrefixFilter          []string `key:"prefix_filter"` // each starts with + or -
	FilterDefault         bool     `key:"filter_default"`
	EnableHostMetrics     bool     `key:"enable_host_metrics"`
}

// DefaultSettings are Consul's.
var DefaultSettings = Settings{MetricsPrefix: "consul", FilterDefault: true, RetryFailedConnection: true}

// NomadSettings are the keys of Nomad's telemetry block that Consul's lacks.
type NomadSettings struct {
	PrometheusMetrics bool `key:"prometheus_metrics"`
	UseNodeName       bool `key:"use_node_name"`
	// CollectionInterval is how often the gauges are read for statsd, statsite and DogStatsD; 10 s if zero.
	CollectionInterval time.Duration `key:"collection_interval"`

	PublishNodeMetrics       bool     `key:"publish_node_metrics"`
	PublishAllocationMetrics bool     `key:"publish_allocation_metrics"`
	IncludeAllocMetadata     bool     `key:"include_alloc_metadata_in_metrics"`
	AllowedMetadataKeys      []string `key:"allowed_metadata_keys_in_metrics"`
	DisableDispatchedSummary bool     `key:"disable_dispatched_job_summary_metrics"`
}
