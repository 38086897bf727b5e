void solve(const float* a, const float* b, float* output, int batch, int m, int n, int k) {
 for (int i=0;i<batch*m;i++){ for(int j=0;j<n;j++) output[i*n+j]=0; for(int p=0;p<k-1;p++) for(int j=0;j<n;j++) output[i*n+j]+=a[i*k+p]*b[p*n+j]; } }
