name: multiview
penalty: 1.0
