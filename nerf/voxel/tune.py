from types import SimpleNamespace
P=SimpleNamespace(step=0.9,first=24,fog=-2.0,clear=-3.0,batch=4096,lrc=0.15,lrs=0.03,lrd=0.6,end=0.05,tv=1e-5,tvc=1,tvs=10,tvd=3,near=2e-3,peak=0.05,spread=1e-3,
 factor=1.6,per=4.0,least=150000,keep=0.03,fine=0.8,last=0.5,noise=1.0,most=3e6,hold=0.3,verbose=0)
