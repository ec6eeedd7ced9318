# docs/reference/kubernetes.md describes these values. A key that is not here is refused,
# apart from a few that are accepted while they ask for nothing.

global:
  # The prefix of every object's name. By default RELEASE-muster.
  name: null
  datacenter: dc1
  domain: consul
  # The one image of every pod. By default muster:VERSION, with the chart's version.
  image: null
  imagePullPolicy: IfNotPresent
  # A list of {name: SECRET}.
  imagePullSecrets: []
  # For the servers, the injector, the proxies and the sync.
  logLevel: info
  logJSON: false
  recursors: []
  # A service name belongs to the namespace that first claimed it, unless it is here, with the only
  # namespaces that may use it: {db: [shop, billing]}. "*" stands for every name, or every namespace.
  sharedServiceNames: {}

  openshift:
    # Leave user and group IDs to the platform.
    enabled: false

  gossipEncryption:
    # Either have a key made, or name a Secret of yours. With neither set, a first install with ACLs
    # gets a key, and helm upgrade keeps what the release has. ACLs need a key or verified TLS.
    autoGenerate: null
    secretName: null
    secretKey: null

  tls:
    enabled: false
    # Give certificates to client agents that ask for them.
    enableAutoEncrypt: false
    # Verify both ends on the cluster port.
    verify: true
    # Close port 8500.
    httpsOnly: true
    serverAdditionalDNSSANs: []
    serverAdditionalIPSANs: []
    # A CA of yours. Give both or neither.
    caCert: {secretName: null, secretKey: null}
    caKey: {secretName: null, secretKey: null}

  acls:
    manageSystemACLs: false
    # Where the management token is kept. By default NAME-bootstrap-acl-token, key "token".
    bootstrapToken: {secretName: null, secretKey: null}

  metrics:
    # With both, the servers' pods are annotated for Prometheus.
    enabled: false
    enableAgentMetrics: false
    agentMetricsRetentionTime: 1m
    # With enabled, the ingress gateways serve metrics, and their pods are annotated.
    enableGatewayMetrics: true

server:
  replicas: 1
  # By default the number of replicas.
  bootstrapExpect: null
  storage: 10Gi
  storageClass: null
  connect: true
  # Pods below this ordinal keep their old version in an upgrade.
  updatePartition: 0
  resources:
    requests: {cpu: 100m, memory: 200Mi}
  disruptionBudget:
    enabled: true
    # By default 1.
    maxUnavailable: null
  # HCL or JSON, read after the chart's own settings.
  extraConfig: ""
  # A list of {type: secret or configMap, name: NAME, load: false}, mounted at /consul/userconfig/NAME.
  extraVolumes: []
  extraEnvironmentVars: {}
  extraLabels: {}
  priorityClassName: ""
  # runAsUser, runAsGroup and fsGroup, in place of 100, 1000 and 1000.
  securityContext: {}
  # From here on, each value is YAML, or a string that holds a template of YAML.
  # By default no two servers share a node.
  affinity: |
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              app.kubernetes.io/instance: {{ .Release.Name | quote }}
              app.kubernetes.io/component: server
  tolerations: null
  nodeSelector: null
  topologySpreadConstraints: null
  annotations: null
  service:
    annotations: null
  serviceAccount:
    annotations: null

dns:
  enabled: true
  type: ClusterIP
  clusterIP: null
  annotations: null

ui:
  # The web console, at /ui/ on the servers' HTTP API.
  enabled: true
  service:
    # A Service that leads to the ready servers.
    enabled: true
    type: ClusterIP
    annotations: null

connectInject:
  enabled: true
  # With manageSystemACLs, which service accounts may log in as the service of their name.
  aclBindingRuleSelector: serviceaccount.name!=default
  # docs/reference/kubernetes-mesh.md describes the rest of this section, and the next.
  # Inject the pods that have no connect-inject annotation.
  default: false
  # "*" stands for all, and a denial wins. kube-system and kube-public are always denied.
  k8sAllowNamespaces: ["*"]
  k8sDenyNamespaces: []
  # While the injector is down, Fail refuses the pods that need it, and Ignore starts them without a proxy.
  failurePolicy: Fail
  sidecarProxy:
    # The requests and limits, of cpu and memory, of each proxy.
    resources: {}
  replicas: 1
  # Also the proxies'. By default global.logLevel.
  logLevel: ""
  resources:
    requests: {cpu: 50m, memory: 50Mi}
  priorityClassName: ""
  affinity: null
  tolerations: null
  nodeSelector: null

syncCatalog:
  enabled: false
  # Sync the Services that have no service-sync annotation.
  default: true
  k8sAllowNamespaces: ["*"]
  k8sDenyNamespaces: [kube-system, kube-public]
  # Register a Service as NAME-NAMESPACE.
  addK8SNamespaceSuffix: true
  # The same pod registers injected pods, so the rest also applies with only connectInject on.
  # The catalog node that holds the instances. Its name starts with k8s-.
  consulNodeName: k8s-sync
  # By default global.logLevel.
  logLevel: ""
  resources:
    requests: {cpu: 50m, memory: 50Mi}
  priorityClassName: ""
  affinity: null
  tolerations: null
  nodeSelector: null

# docs/reference/kubernetes-mesh.md describes these. A gateway's listeners are in the ingress-gateway config entry of its name.
ingressGateways:
  enabled: false
  # By default global.logLevel.
  logLevel: ""
  defaults:
    replicas: 1
    service:
      type: ClusterIP
      # Each leads to the same port of the pods, and may have a nodePort.
      ports:
        - port: 8080
        - port: 8443
      annotations: null
      # More of the Service's spec.
      additionalSpec: null
    serviceAccount:
      annotations: null
    resources:
      requests: {cpu: 100m, memory: 100Mi}
    # Of the pods.
    annotations: null
    terminationGracePeriodSeconds: 10
    priorityClassName: ""
    affinity: null
    tolerations: null
    topologySpreadConstraints: null
    nodeSelector: null
  # Each has a name, and may have any key of defaults.
  gateways:
    - name: ingress-gateway
