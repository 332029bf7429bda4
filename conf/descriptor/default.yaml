frame: first
axes: anatomical
scale: true
step: 0.03333333333333333  # 1/30 s
floor: 0.03
ridge: 0.0
dtype: float64
