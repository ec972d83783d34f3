apiVersion: v1
kind: Secret
metadata: {name: providers, namespace: blue}
stringData:
  providers.yaml: |
    apiVersion: apiserver.config.k8s.io/v1
    kind: EncryptionConfiguration
    resources:
      - resources: [secrets]
        providers:
          - kms: {apiVersion: v2, name: current, endpoint: "unix:///sockets/current.sock"}
          - kms: {apiVersion: v2, name: earlier, endpoint: "unix:///sockets/earlier.sock"}
          - aescbc:
              keys:
                - name: first
                  secret: bm90LWEtcmVhbC1rZXktYnV0LTMyLWJ5dGVzLWxvbmc=
