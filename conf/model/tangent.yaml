name: tangent
penalty: null
