# A sample shop. Two things in each Deployment concern Kindred: `schedulerName`, and the
# `kindred/depends-on` annotation, whose weights here are calls a second.
# No Service sets a routing, so kube-proxy spreads calls evenly and sharing a node saves little.
# The label on the namespace lets `kindred serve --manage-routing on` set it.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {kindred/routing: enabled}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
  namespace: shop
  annotations:
    kindred/depends-on: catalog=900, cart=300, search=250, recommendations=120, checkout=20
spec:
  replicas: 6
  selector: {matchLabels: {app: storefront}}
  template:
    metadata: {labels: {app: storefront}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 400m, memory: 256Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: storefront, namespace: shop}
spec: {selector: {app: storefront}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalog
  namespace: shop
  annotations:
    kindred/depends-on: reviews=60
spec:
  replicas: 6
  selector: {matchLabels: {app: catalog}}
  template:
    metadata: {labels: {app: catalog}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 400m, memory: 512Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: catalog, namespace: shop}
spec: {selector: {app: catalog}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
  namespace: shop
  annotations:
    kindred/depends-on: search-index=500, catalog=40
spec:
  replicas: 3
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 500m, memory: 512Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: search, namespace: shop}
spec: {selector: {app: search}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search-index, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: search-index}}
  template:
    metadata: {labels: {app: search-index}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 800m, memory: 2Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: search-index, namespace: shop}
spec: {selector: {app: search-index}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
  namespace: shop
  annotations:
    kindred/depends-on: cart-store=450
spec:
  replicas: 3
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 300m, memory: 256Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop}
spec: {selector: {app: cart}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart-store, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: cart-store}}
  template:
    metadata: {labels: {app: cart-store}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 300m, memory: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: cart-store, namespace: shop}
spec: {selector: {app: cart-store}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recommendations
  namespace: shop
  annotations:
    kindred/depends-on: catalog=80
spec:
  replicas: 3
  selector: {matchLabels: {app: recommendations}}
  template:
    metadata: {labels: {app: recommendations}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 600m, memory: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: recommendations, namespace: shop}
spec: {selector: {app: recommendations}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviews, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: reviews}}
  template:
    metadata: {labels: {app: reviews}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 300m, memory: 256Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: reviews, namespace: shop}
spec: {selector: {app: reviews}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: shop
  annotations:
    kindred/depends-on: payments=60, cart=20, shipping=15, mailer=2
spec:
  replicas: 2
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 300m, memory: 256Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: checkout, namespace: shop}
spec: {selector: {app: checkout}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: payments, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: payments}}
  template:
    metadata: {labels: {app: payments}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 300m, memory: 256Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: payments, namespace: shop}
spec: {selector: {app: payments}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shipping, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: shipping}}
  template:
    metadata: {labels: {app: shipping}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 200m, memory: 128Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: shipping, namespace: shop}
spec: {selector: {app: shipping}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mailer, namespace: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: mailer}}
  template:
    metadata: {labels: {app: mailer}}
    spec:
      schedulerName: kindred
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 200m, memory: 128Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: mailer, namespace: shop}
spec: {selector: {app: mailer}, ports: [{port: 80}]}
