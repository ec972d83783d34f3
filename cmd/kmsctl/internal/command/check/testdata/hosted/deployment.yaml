apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  namespace: blue
spec:
  template:
    spec:
      securityContext:
        runAsUser: 1001
      containers:
        - name: kube-apiserver
          image: example.org/kube-apiserver:v1.30.2
          command:
            - kube-apiserver
            - --encryption-provider-config=/etc/providers/providers.yaml
          volumeMounts:
            - {name: sockets, mountPath: /sockets}
            - {name: providers, mountPath: /etc/providers}
        - name: current
          image: example.org/aws-encryption-provider:1.0.0
          args:
            - --key=arn:aws:kms:us-east-2:444455556666:key/0987dcba-09fe-87dc-65ba-ab0987654321
            - --listen=/run/current.sock
            - --health-port=:8080
          volumeMounts:
            - {name: sockets, mountPath: /run}
        - name: earlier
          image: example.org/aws-encryption-provider:1.0.0
          args:
            - --key=arn:aws:kms:us-east-2:444455556666:key/1111dcba-09fe-87dc-65ba-ab0987654321
            - --listen=/run/earlier.sock
            - --health-port=:8081
          volumeMounts:
            - {name: sockets, mountPath: /run} # shared
      volumes:
        - name: sockets
          emptyDir: {}
        - name: providers
          secret: {secretName: providers}
