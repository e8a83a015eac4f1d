# A producer with the relay as a native sidecar, for Kubernetes 1.29 or later.
# README.md says which images and which Secret it needs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: order-api
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: order-api }
  template:
    metadata:
      labels: { app.kubernetes.io/name: order-api }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # Before the relay, which exits if the schema does not fit.
        - name: migrate
          image: jetbox:0.1.0
          command: [jetbox, migrate]
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: order-api, key: owner-database-url }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
        - name: relay
          image: jetbox:0.1.0
          # This makes it a sidecar: it starts before the producer, and is stopped after it.
          restartPolicy: Always
          command: [jetbox-relay, --http-addr, "0.0.0.0:9464", --log-format, json]
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: order-api, key: relay-database-url }
            - name: NATS_URL
              valueFrom:
                secretKeyRef: { name: order-api, key: nats-url }
          ports:
            - { name: relay, containerPort: 9464 }
          # No readiness probe: the producer can take requests whatever the relay is waiting for.
          livenessProbe:
            httpGet: { path: /healthz, port: relay }
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext: *restricted
      containers:
        - name: order-api
          image: jetbox-examples:0.1.0
          command: [order-api, --http-addr, "0.0.0.0:8080", --log-format, json]
          env:
            # This example applies migrations of its own. A service that does not needs only the producer's role.
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: order-api, key: owner-database-url }
          ports:
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext: *restricted
